"""Keeping long work off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from versus_proxy.chat import Chat

T = TypeVar("T")

# This many messages or tools, or this much text, take about a millisecond, which is not worth a thread.
FEW_PARTS = 300
SHORT_TEXT = 1_000_000


async def maybe_in_thread(work: Callable[[], T], chat: Chat) -> T:
    """`work` goes over `chat`, and is quick if that has few parts and little text."""
    if len(chat.messages) + len(chat.tools) > FEW_PARTS or _characters(chat) > SHORT_TEXT:
        return await asyncio.to_thread(work)
    return work()


def _characters(chat: Chat) -> int:
    total = 0
    for message in chat.messages:
        total += len(message.get("content", "")) + len(message.get("thinking", ""))
    return total
