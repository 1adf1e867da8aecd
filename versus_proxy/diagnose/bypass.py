"""Notices that a model is being used, and not through the proxy.

Ollama moves a model's `expires_at` in ps each time that a request to it ends. If that moved between two looks, and we
sent nothing that uses a model between them, then somebody else did. Our own commands talk to Ollama directly, and say
so in the state folder.
"""

import asyncio
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cachetools import TTLCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import ProxyError
from versus_proxy.diagnose.findings import Finding
from versus_proxy.guards import LiveGuard
from versus_proxy.settings import Settings
from versus_proxy.state import CommandUses, StateFolder, Store
from versus_proxy.upstream.catalog import KEPT_MODELS, expiries_in
from versus_proxy.upstream.model import Model

BYPASSED = Finding(
    "warning",
    "It is being used, and not through the proxy, so nothing guards those conversations.",
    "Point the client at the proxy: `versus-proxy setup CLIENT`. In VS Code, the Versus extension's ollamaUrl carries "
    "no chats, and a provider group with its own URL goes past the proxy: pick the model that `setup vscode` adds.",
)

# After a hang-up, Ollama may still be busy with a load.
UNTIDY_SETTLE_SECONDS = 10.0
LOOK_SECONDS = 2
USUAL_KEEP_ALIVE_SECONDS = 300
REMEMBERED_SECONDS = 3600

# Ollama notes the end of a request just after it has answered.
SETTLE_SECONDS = 0.25
# How long a command that was killed still counts as running.
LONGEST_COMMAND_SECONDS = 3600
_KEY = "uses"


class BypassWatch:
    """Looks at ps once after our own requests, and when somebody asks. It never polls."""

    def __init__(self, log: FilteringBoundLogger) -> None:
        self._log = log
        # Names by weights, since models with the same weights share an entry in ps.
        self._bypassed: TTLCache[str, str] = TTLCache(KEPT_MODELS, REMEMBERED_SECONDS)
        self._expiries: dict[str, float] | None = None
        self._looked = time.time()
        self._running = 0
        self._begun = 0
        self._begun_at_last_look = 0
        self._quiet_from = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._looking: asyncio.Task[None] | None = None

    @property
    def models(self) -> list[str]:
        """The models that were last used past the proxy."""
        return list(self._bypassed.values())

    def begin(self) -> None:
        """Note that a request of ours may be using a model, until `end`."""
        self._running += 1
        self._begun += 1

    def withdraw(self) -> None:
        """Undo `begin`, for a request that never reached Ollama."""
        self._running -= 1
        self._begun -= 1

    def end(self, guard: LiveGuard, *, tidily: bool) -> None:
        self._running -= 1
        settled = time.monotonic() + (SETTLE_SECONDS if tidily else UNTIDY_SETTLE_SECONDS)
        self._quiet_from = max(self._quiet_from, settled)
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(self._quiet_from - time.monotonic(), self._settled, guard)

    def guarded(self, model: Model) -> None:
        """Clear the warning for a model, since a conversation with it came through us."""
        self._bypassed.pop(_weights(model), None)

    def look(self, guard: LiveGuard) -> asyncio.Task[None]:
        """Start a look at ps, or return the one that is under way."""
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look(guard))
        return self._looking

    def _settled(self, guard: LiveGuard) -> None:
        self._timer = None
        self.look(guard)

    async def _look(self, guard: LiveGuard) -> None:
        upstream = guard.upstream
        if self._running or self._timer or not upstream.manages_models:
            return
        begun = self._begun
        asked = time.time()
        with suppress(ProxyError, TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                expiries = expiries_in(await upstream.catalog.runners(upstream.client))
                if self._begun != begun:
                    return
                used = self._used_by_others(expiries, guard.settings)
                self._expiries = expiries
                self._looked = asked
                self._begun_at_last_look = begun
                for name in used:
                    self._note(await upstream.describe(name))

    def _used_by_others(self, expiries: dict[str, float], settings: Settings) -> list[str]:
        if self._begun != self._begun_at_last_look:
            return []
        if self._expiries is None:
            # With nothing to compare, a model may have been loaded before we started. The usual keep_alive dates it.
            last_uses = {name: expiry - USUAL_KEEP_ALIVE_SECONDS for name, expiry in expiries.items()}
            used = [name for name, last_use in last_uses.items() if self._looked < last_use <= time.time()]
        else:
            used = [name for name, expiry in expiries.items() if expiry > self._expiries.get(name, 0)]
        if used and command_ran_since(StateFolder(settings.state_dir, self._log).commands, self._looked):
            return []
        return used

    def _note(self, model: Model) -> None:
        if not model.guardable:
            return
        if _weights(model) not in self._bypassed:
            self._log.warning("a model is being used, and not through the proxy", model=model.name, fix=BYPASSED.fix)
        self._bypassed[_weights(model)] = model.name


def _weights(model: Model) -> str:
    return model.weights or model.digest


@contextmanager
def command_using_models(store: Store[CommandUses]) -> Iterator[None]:
    """Tell a running proxy that this command may use models. Each run has its own entry."""
    run = uuid.uuid4().hex
    _announce(store, run, LONGEST_COMMAND_SECONDS)
    try:
        yield
    finally:
        _announce(store, run, SETTLE_SECONDS)


def command_ran_since(store: Store[CommandUses], moment: float) -> bool:
    return any(until > moment for until in _uses(store).values())


def _announce(store: Store[CommandUses], run: str, seconds: float) -> None:
    now = time.time()
    # The new entry is later than any that has passed, so it stands for those too.
    ongoing = {other: until for other, until in _uses(store).items() if until > now}
    store.put(_KEY, CommandUses(ongoing | {run: now + seconds}))


def _uses(store: Store[CommandUses]) -> dict[str, float]:
    stored = store.read(_KEY)
    return stored.until if stored else {}
