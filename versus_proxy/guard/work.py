"""Keeping long work off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# This many messages or tools take about a millisecond, which is not worth a thread.
FEW_PARTS = 300


async def maybe_in_thread(work: Callable[[], T], *, parts: int) -> T:
    if parts > FEW_PARTS:
        return await asyncio.to_thread(work)
    return work()
