"""Frees a runner that a parser's error left stuck. Before 0.33, it may then answer nothing until it is unloaded."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from cachetools import LRUCache

from versus_proxy.chat import Chat, to_json
from versus_proxy.chat.events import Event
from versus_proxy.guard.upstream import UnreadableCallError
from versus_proxy.ollama.catalog import Catalog
from versus_proxy.ollama.client import Ollama, Tap

FIRST_THAT_RECOVERS = (0, 33)
LEAST_PATIENCE_SECONDS = 10.0
# How fast a slow machine reads a prompt: about 100 tokens a second.
BYTES_PER_SECOND = 400
MOST_MODELS = 8


@dataclass(frozen=True, slots=True)
class _Failure:
    """A generation that ended in a parser's error."""

    chat: Chat
    seconds_to_first_chunk: float

    def patience_with(self, chat: Chat) -> float:
        """The failed prompt is in the cache, so a runner that works needs time only for what differs from it."""
        shared = 0
        for old, new in zip(self.chat.messages, chat.messages, strict=False):
            if old != new:
                break
            shared += 1
        unread = len(to_json(chat.messages[shared:]))
        return LEAST_PATIENCE_SECONDS + self.seconds_to_first_chunk + unread / BYTES_PER_SECOND


class StuckRunners:
    """Runs generations, and reloads the model if the one after a parser's error doesn't start."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._failures: LRUCache[str, _Failure] = LRUCache(MOST_MODELS)

    async def generate(self, client: Ollama, chat: Chat, tap: Tap | None) -> AsyncGenerator[list[Event]]:
        began = time.monotonic()
        first_chunk_at = None
        try:
            async with aclosing(self._stream(client, chat, tap)) as reply:
                async for events in reply:
                    if first_chunk_at is None:
                        first_chunk_at = time.monotonic()
                        self._failures.pop(chat.model, None)
                    yield events
        except UnreadableCallError:
            waited = (first_chunk_at or time.monotonic()) - began
            if _can_get_stuck(await self._catalog.version(client)):
                self._failures[chat.model] = _Failure(chat, waited)
            raise

    def _stream(self, client: Ollama, chat: Chat, tap: Tap | None) -> AsyncGenerator[list[Event]]:
        failure = self._failures.get(chat.model)
        # Only with raw tokens does the first token make a chunk, whatever the parser does with it.
        if failure and chat.body.get("logprobs"):
            return _stream_or_reload(client, chat, tap, failure.patience_with(chat))
        return client.stream(chat, tap)


async def _stream_or_reload(
    client: Ollama, chat: Chat, tap: Tap | None, patience: float
) -> AsyncGenerator[list[Event]]:
    reply = client.stream(chat, tap)
    try:
        first = await asyncio.wait_for(anext(reply, []), patience)
    except TimeoutError:
        await client.call("/api/chat", {"model": chat.model, "messages": [], "keep_alive": 0})
        reply = client.stream(chat, tap)
        first = await anext(reply, [])
    async with aclosing(reply):
        if first:
            yield first
        async for events in reply:
            yield events


def _can_get_stuck(ollama_version: str) -> bool:
    version = tuple(int(number) for number in re.findall(r"\d+", ollama_version))
    # A build from source calls itself 0.0.0.
    return any(version) and version < FIRST_THAT_RECOVERS
