"""The server's default window. No route reports it, so it is learned from `/api/ps`."""

from dataclasses import replace

from cachetools import LRUCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Chat, Json, to_json
from versus_proxy.state import ServerDefault, Store
from versus_proxy.upstream.catalog import KEPT_MODELS, Catalog, full_name
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import ASSUMED_WINDOW, Window
from versus_proxy.upstream.side_requests import load

# When a model doesn't fit in memory with the default window, Ollama loads it with the next of these.
FALLBACK_WINDOWS = (32768, 4096)


class DefaultWindows:
    """Finds and remembers the window that Ollama gives a request that sets none."""

    def __init__(self, store: Store[ServerDefault], catalog: Catalog, log: FilteringBoundLogger) -> None:
        self._defaults = store
        self._catalog = catalog
        self._log = log
        # By a model's weights, the last `num_ctx` that a client sent.
        self._asked: LRUCache[str, int] = LRUCache(KEPT_MODELS)

    def default(self, ollama: Client, model: Model) -> int | None:
        if model.mlx and (own := self._defaults.get(_own_key(ollama, model))):
            return own.tokens
        known = self._defaults.get(ollama.address)
        if known is None:
            return None
        if model.digest in known.lowered:
            return known.lowered[model.digest]
        if known.at_least and known.tokens < min(ASSUMED_WINDOW, model.trained or ASSUMED_WINDOW):
            return None
        return known.tokens

    async def loaded_window_to_keep(self, ollama: Client, model: Model, chat: Chat, expected: Window) -> Window | None:
        """Return the larger window that another client loaded, so that a request with none causes no reload."""
        if expected.source == "request":
            self._asked[model.weights] = expected.tokens
        asked = self._asked.get(model.weights)
        if not expected.is_servers_default or model.mlx or not asked or asked != await self._loaded(ollama, model):
            return None
        if expected.source == "server default":
            is_enough = asked > expected.tokens
        else:
            # The default is unknown and may be larger, which a request of fewer bytes than that has tokens won't miss.
            is_enough = asked > min(FALLBACK_WINDOWS) and len(to_json(chat.body)) < asked
        return Window(asked, "loaded") if is_enough else None

    async def real(self, ollama: Client, model: Model, chat: Chat, expected: Window, *, doubt: bool) -> Window:
        if not expected.is_servers_default or not model.features.reports_window:
            return expected
        if model.mlx:
            return await self._of_mlx(ollama, model, chat, expected)
        if expected.source != "assumed" and not doubt and await self._loaded(ollama, model) == expected.tokens:
            return expected
        # What ps shows now may be another client's num_ctx. After our own load it is the default.
        await load(ollama, chat)
        tokens = await self._loaded(ollama, model) or await self._loaded_under_lost_name(ollama)
        if not tokens:
            return expected
        tokens = min(tokens, model.trained or tokens)
        if tokens != expected.tokens or expected.source == "assumed":
            self._defaults.put(ollama.address, _after_seeing(self._defaults.get(ollama.address), model, tokens))
        return self._found(tokens, expected)

    async def _of_mlx(self, ollama: Client, model: Model, chat: Chat, expected: Window) -> Window:
        """Take the window of an MLX runner that we load. Of one that runs already, take it if it is no client's."""
        tokens = await self._loaded(ollama, model)
        if not tokens:
            await load(ollama, chat)
            tokens = await self._loaded(ollama, model)
        else:
            is_usual = tokens in FALLBACK_WINDOWS or tokens >= expected.tokens
            if self._defaults.get(_own_key(ollama, model)) or tokens == self._asked.get(model.weights) or not is_usual:
                return expected
        if not tokens:
            return expected
        tokens = min(tokens, model.trained or tokens)
        self._defaults.put(_own_key(ollama, model), ServerDefault(tokens))
        return self._found(tokens, expected)

    def _found(self, tokens: int, expected: Window) -> Window:
        if tokens != expected.tokens:
            self._log.warning(
                "learned Ollama's default window; refresh the model list in your clients",
                window=tokens,
                advertised=expected.tokens,
            )
        return Window(tokens, "server default")

    async def _loaded(self, ollama: Client, model: Model) -> int | None:
        return (await self._catalog.runner(ollama, model) or {}).get("context_length")

    async def _loaded_under_lost_name(self, ollama: Client) -> int | None:
        """Find the window of a runner that is listed under a model that has been deleted or replaced."""
        listed = {tag.get("digest") for tag in await self._catalog.tags(ollama)}
        orphans = [entry for entry in await self._catalog.runners(ollama) if entry.get("digest") not in listed]
        # Our load has just renewed it.
        newest: Json = max(orphans, key=lambda entry: str(entry.get("expires_at")), default={})
        return newest.get("context_length")


def _own_key(ollama: Client, model: Model) -> str:
    """An MLX runner keeps the window of its first request, so what it shows is kept for that model alone."""
    return f"{ollama.address} {full_name(model.name)}"


def _after_seeing(known: ServerDefault | None, model: Model, tokens: int) -> ServerDefault:
    """Update the known default. A fallback window counts for this model alone, until a second shows it."""
    seen = ServerDefault(tokens, at_least=tokens == model.trained)
    if known is None:
        return seen
    others = {digest: window for digest, window in known.lowered.items() if digest != model.digest}
    if tokens == min(known.tokens, model.trained or known.tokens) and not known.at_least:
        return replace(known, lowered=others)
    if tokens < known.tokens and tokens in FALLBACK_WINDOWS and tokens not in others.values():
        return replace(known, lowered=others | {model.digest: tokens})
    return seen
