"""One generation of Ollama's."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from versus_proxy.chat import Chat, to_json
from versus_proxy.chat.events import Event
from versus_proxy.chat.request import HISTORY_FIELD, REPLAY_HEADER
from versus_proxy.upstream.client import Client, Tap
from versus_proxy.upstream.replies import ReplyReader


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
    async with ollama.open("POST", path, to_json(chat.body), headers) as response:
        if REPLAY_HEADER not in response.headers:
            yield response
            return
    with_history = chat.body | {HISTORY_FIELD: chat.clients_messages}
    async with ollama.open("POST", path, to_json(with_history), headers) as response:
        yield response
