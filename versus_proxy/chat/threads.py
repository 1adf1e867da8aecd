"""Keeps long work off the event loop, and ends it when its request is cancelled."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from versus_proxy.chat.wire import LARGE_JSON

T = TypeVar("T")

# Decoding a chat or reading its history takes up to twenty times as long as parsing it.
LARGE_TO_READ = LARGE_JSON // 8
# Tokenizing is a hundred times slower than any other pass over a request.
LARGE_TO_COUNT = LARGE_JSON // 100

# asyncio.to_thread carries this into the thread.
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


async def in_thread_if_large(work: Callable[[], T], size: int, large: int = LARGE_JSON) -> T:
    """Run `work` in a thread if `size`, the bytes of JSON that it goes over, is above `large`."""
    return await asyncio.to_thread(work) if size > large else work()


class AbandonedError(Exception):
    """The request that wanted this work was cancelled."""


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
