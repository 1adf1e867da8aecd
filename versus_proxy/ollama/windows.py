"""The window of each chat. No route reports the server's default, so it is learned from `/api/ps`."""

from dataclasses import dataclass

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Chat, Json
from versus_proxy.guard.model import Model
from versus_proxy.guard.window import ASSUMED_WINDOW, Window, choose_window
from versus_proxy.ollama.catalog import Catalog
from versus_proxy.ollama.client import Ollama
from versus_proxy.ollama.learned import Learned
from versus_proxy.ollama.side import load
from versus_proxy.settings import Settings


@dataclass(frozen=True, slots=True)
class ServerDefault:
    tokens: int
    # Seen on a model that was trained for no more, so the default may be larger.
    at_least: bool = False

    def __post_init__(self) -> None:
        if self.tokens < 1:
            raise ValueError("a window can't be empty")


class Windows:
    def __init__(self, settings: Settings, catalog: Catalog, log: FilteringBoundLogger) -> None:
        self._settings = settings
        self._catalog = catalog
        self._log = log
        self._defaults = Learned(settings.state_dir / "windows", ServerDefault, log)

    def expected(self, model: Model, options: Json | None = None) -> Window:
        """What we know without loading anything."""
        return choose_window(model, options or {}, self._settings, self._server_default(model))

    def unaided(self, model: Model) -> Window:
        """The window of a request that doesn't carry one of ours."""
        default = self._server_default(model)
        believed: Json = {"models": {}, "context_length": None if default else self._settings.context_length}
        return choose_window(model, {}, self._settings.model_copy(update=believed), default)

    async def settle(
        self, ollama: Ollama, model: Model, chat: Chat, expected: Window, *, doubt: bool = False
    ) -> Window:
        """The window that `chat` will really run with."""
        if not expected.servers or not model.reports_window:
            return expected
        if expected.source != "assumed" and not doubt and await self._loaded(ollama, model) == expected.tokens:
            return expected
        # What ps shows now may be another client's num_ctx. After our own load it is the default.
        await load(ollama, chat)
        if not (tokens := await self._loaded(ollama, model) or await self._loaded_under_lost_name(ollama)):
            return expected
        tokens = min(tokens, model.trained or tokens)
        if tokens != expected.tokens or expected.source == "assumed":
            self._defaults.put(self._settings.upstream_address, ServerDefault(tokens, tokens == model.trained))
        if tokens != expected.tokens:
            self._log.warning(
                "learned Ollama's default window; refresh the model list in your clients",
                window=tokens,
                advertised=expected.tokens,
            )
        return Window(tokens, "server default")

    async def running(self, ollama: Ollama, model: Model) -> Json | None:
        """The model's entry in ps. Models with the same weights share a runner, under the first one's name."""
        entries: list[Json] = (await ollama.call("/api/ps")).get("models") or []
        if entry := next((entry for entry in entries if entry.get("digest") == model.digest), None):
            return entry
        for entry in entries:
            if await self._catalog.weights(ollama, entry) == model.weights:
                return entry
        return None

    def _server_default(self, model: Model) -> int | None:
        known = self._defaults.get(self._settings.upstream_address)
        if known and known.at_least and known.tokens < min(ASSUMED_WINDOW, model.trained or ASSUMED_WINDOW):
            return None
        return known.tokens if known else None

    async def _loaded_under_lost_name(self, ollama: Ollama) -> int | None:
        """A runner keeps the name that it started under, also when that model has been deleted or replaced."""
        listed = {tag.get("digest") for tag in await self._catalog.tags(ollama)}
        orphans = [
            entry for entry in (await ollama.call("/api/ps")).get("models") or [] if entry.get("digest") not in listed
        ]
        # Our load has just renewed it.
        newest: Json = max(orphans, key=lambda entry: str(entry.get("expires_at")), default={})
        return newest.get("context_length")

    async def _loaded(self, ollama: Ollama, model: Model) -> int | None:
        return (await self.running(ollama, model) or {}).get("context_length")
