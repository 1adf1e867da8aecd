"""Lets counting in a thread end when the request that wanted it is cancelled. A thread itself can't be."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# asyncio.to_thread carries this into the thread.
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


class AbandonedError(Exception):
    """Nobody waits for this count any more."""


@contextmanager
def stopped_on_cancel() -> Iterator[None]:
    abandoned = threading.Event()
    token = _abandoned.set(abandoned)
    try:
        yield
    except asyncio.CancelledError:
        abandoned.set()
        raise
    finally:
        _abandoned.reset(token)


def stop_if_abandoned() -> None:
    abandoned = _abandoned.get()
    if abandoned and abandoned.is_set():
        raise AbandonedError
