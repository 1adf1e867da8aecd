"""Asks again after a parser's error, which can leave Ollama's runner stuck until the model is unloaded."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Event
from versus_proxy.guard.upstream import Upstream

# The prompt is in the cache, so a runner that works answers in less than this, or in less than it took the first time.
LEAST_PATIENCE_SECONDS = 10.0


async def generate_or_reload(upstream: Upstream, chat: Chat, first_wait: float) -> AsyncGenerator[list[Event]]:
    """`chat` must ask for raw tokens, so that its first token makes a chunk whatever the parser does with it."""
    async with aclosing(upstream.generate(chat)) as reply:
        try:
            first = await asyncio.wait_for(anext(reply, []), LEAST_PATIENCE_SECONDS + first_wait)
        except TimeoutError:
            pass
        else:
            if first:
                yield first
            async for events in reply:
                yield events
            return
    unload = Chat({"model": chat.model, "messages": [], "keep_alive": 0})
    async with aclosing(upstream.generate(unload)) as answer:
        await anext(answer, None)
    async with aclosing(upstream.generate(chat)) as reply:
        async for events in reply:
            yield events
