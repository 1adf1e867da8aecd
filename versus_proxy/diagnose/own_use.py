"""Our commands talk to Ollama directly. They say so in the state folder, lest a running proxy warn of them."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from versus_proxy.state.format import CommandUses
from versus_proxy.state.store import Store

# Ollama notes the end of a request just after it has answered.
SETTLE_SECONDS = 0.25
# How long a command that was killed still counts as running.
LONGEST_COMMAND_SECONDS = 3600
_KEY = "uses"


@contextmanager
def command_using_models(store: Store[CommandUses]) -> Iterator[None]:
    """Several commands may run at once, so each has its own entry."""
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
