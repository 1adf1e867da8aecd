"""Keeping long work off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from versus_proxy.chat import Chat, Json

T = TypeVar("T")

# This many messages or tools, or this much text, take about a millisecond, which is not worth a thread.
FEW_PARTS = 300
SHORT_TEXT = 1_000_000
# The same, for work that tokenizes.
SHORT_TO_COUNT = 4000


async def maybe_in_thread(work: Callable[[], T], chat: Chat) -> T:
    """`work` goes over `chat`, and is quick if that has few parts and little text."""
    if len(chat.messages) + len(chat.tools) > FEW_PARTS or _characters(chat) > SHORT_TEXT:
        return await asyncio.to_thread(work)
    return work()


async def counted_in_thread(work: Callable[[], T], chat: Chat) -> T:
    """`work` tokenizes `chat`, which is quick only if all of it is short."""
    if _is_short(chat.body):
        return work()
    return await asyncio.to_thread(work)


def _is_short(body: Json) -> bool:
    """Stops at the first part that is too much, so it is quick on any body."""
    spare = SHORT_TO_COUNT
    pending: list[object] = [body]
    while pending and spare >= 0:
        part = pending.pop()
        spare -= len(part) if isinstance(part, str | list | dict) else 1
        if spare >= 0 and isinstance(part, list | dict):
            pending += part.values() if isinstance(part, dict) else part
    return spare >= 0


def _characters(chat: Chat) -> int:
    total = 0
    for message in chat.messages:
        total += len(message.get("content", "")) + len(message.get("thinking", ""))
    return total
