"""One generation of Ollama's."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from versus_proxy.chat import Chat, to_json
from versus_proxy.chat.events import Event
from versus_proxy.chat.request import HISTORY_FIELD, REPLAY_HEADER
from versus_proxy.upstream.client import Client, Tap
from versus_proxy.upstream.replies import ReplyReader

# The generation gets this long to be sent before the models and windows are checked beside it.
HEAD_START_SECONDS = 0.001


async def stream(ollama: Client, chat: Chat, tap: Tap | None) -> AsyncGenerator[list[Event]]:
    """The events of each chunk. An error raises, whether it came as a status or as a line."""
    async with _response(ollama, chat) as response:
        if response.status != 200:
            await ollama.accepted(response, tap)
        reader = ReplyReader(ollama.address)
        async for data in ollama.read(response):
            if tap:
                tap(response.status, data)
            for events in reader.feed(data):
                yield events
        for events in reader.end():
            yield events


@asynccontextmanager
async def _response(ollama: Client, chat: Chat) -> AsyncIterator[aiohttp.ClientResponse]:
    path = f"/api/{chat.route}"
    headers = {"Content-Type": "application/json"}
    async with AsyncExitStack() as stack:
        sending = stack.enter_async_context(ollama.open("POST", path, to_json(chat.body), headers))
        try:
            async with asyncio.TaskGroup() as both:
                opened = both.create_task(sending)
                await asyncio.wait([opened], timeout=HEAD_START_SECONDS)
                await ollama.confirm()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        response = opened.result()
        if REPLAY_HEADER not in response.headers:
            yield response
            return
    with_history = chat.body | {HISTORY_FIELD: chat.clients_messages}
    async with ollama.open("POST", path, to_json(with_history), headers) as response:
        yield response
