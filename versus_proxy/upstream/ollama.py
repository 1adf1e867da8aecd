"""A real Ollama as the guard's upstream."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Self

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Chat, Json, to_json
from versus_proxy.chat.events import Event
from versus_proxy.state import StateFolder
from versus_proxy.tokens.counter import TokenCounter
from versus_proxy.upstream.catalog import Catalog
from versus_proxy.upstream.checkpoints import Checkpoints
from versus_proxy.upstream.chunks import ReplyReader
from versus_proxy.upstream.client import JSON_BODY, Client
from versus_proxy.upstream.counters import Counters
from versus_proxy.upstream.default_window import DefaultWindows
from versus_proxy.upstream.failures import UpstreamError
from versus_proxy.upstream.live import LiveUpstream
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Generation, Rendering, Window
from versus_proxy.upstream.side_requests import Renderer, load


@dataclass(frozen=True)
class OllamaUpstream(LiveUpstream):
    manages_models = True

    windows: DefaultWindows
    renderer: Renderer
    checkpoints: Checkpoints

    @classmethod
    def over(cls, client: Client, state: StateFolder, log: FilteringBoundLogger) -> Self:
        catalog = Catalog()
        renderer = Renderer()
        windows = DefaultWindows(state.windows, catalog, log)
        checkpoints = Checkpoints(state.checkpoints, catalog, renderer)
        return cls(client, catalog, Counters(log), windows, renderer, checkpoints)

    async def describe(self, name: str, runner: str = "") -> Model:
        model = await self.catalog.describe(self.client, name, runner)
        return model if self.renderer.able(model) else replace(model, features=replace(model.features, renders=False))

    def default_window(self, model: Model) -> int | None:
        return self.windows.default(self.client, model)

    async def window(
        self, model: Model, chat: Chat, expected: Window, *, may_differ: bool = False, doubt: bool = False
    ) -> Window:
        if may_differ and (loaded := await self.windows.loaded_window_to_keep(self.client, model, chat, expected)):
            return loaded
        await self.checkpoints.forget_if_unloaded(self.client, model)
        window = await self.windows.real(self.client, model, chat, expected, doubt=doubt)
        if self.counters.is_building(model) and not window.is_servers_default:
            # The model loads while its tokenizer is built. Finding the server's window has loaded it already.
            await load(self.client, chat)
        return window

    def counter(self, model: Model, named: str | None, rule: str | None) -> asyncio.Future[TokenCounter]:
        return self.counters.get(self.client, model, named, rule)

    async def render(self, model: Model, chat: Chat) -> Rendering | None:
        text = await self.renderer.render(self.client, model, chat)
        return None if text is None else Rendering(text)

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        chat = generation.native
        if generation.may_be_trimmed_later:
            # A checkpoint only saves time. If something is really wrong, the chat itself will say so.
            with suppress(UpstreamError):
                await self.checkpoints.plant(self.client, generation.model, chat, generation.window, generation.counter)
        tap = self.listener(chat) if self.listener else None
        body = to_json(self._body(generation))
        async with self.client.open("POST", f"/api/{chat.route}", body, JSON_BODY) as response:
            if response.status != HTTPStatus.OK:
                await self.client.body_or_error(response, tap)
            reader = ReplyReader(self.client.address)
            async for data in self.client.read(response):
                if tap:
                    tap(response.status, data)
                for events in reader.feed(data):
                    yield events
            for events in reader.end():
                yield events

    async def load_or_unload(self, model: Model, chat: Chat) -> Json:
        await self.checkpoints.forget_if_unloaded(self.client, model)
        return await self.client.call(f"/api/{chat.route}", chat.body)

    def _body(self, generation: Generation) -> Json:
        return generation.native.body
