"""Keeping long work off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from versus_proxy.chat.wire import LARGE_JSON

T = TypeVar("T")

# Tokenizing is a hundred times slower than any other pass over a request.
LARGE_TO_COUNT = LARGE_JSON // 100


async def in_thread_if_large(work: Callable[[], T], size: int, large: int = LARGE_JSON) -> T:
    """`work` goes over `size` bytes of JSON."""
    return await asyncio.to_thread(work) if size > large else work()
