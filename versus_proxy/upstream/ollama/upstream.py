"""A real Ollama as the guard's upstream."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Event
from versus_proxy.tokens.counter import TokenCounter
from versus_proxy.tokens.vocabulary import matching_rule
from versus_proxy.upstream.catalog import Catalog
from versus_proxy.upstream.client import Ollama, Tap
from versus_proxy.upstream.counters import Counters, fetch_vocabulary
from versus_proxy.upstream.errors import UpstreamError
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.ollama.checkpoints import Checkpoints
from versus_proxy.upstream.ollama.rendering import Renderer, load
from versus_proxy.upstream.ollama.windows import Windows
from versus_proxy.upstream.window import Window

# Is told of each generation as it is sent, and may return a tap for its reply.
Listener = Callable[[Chat], Tap | None]


@dataclass(frozen=True, slots=True)
class OllamaUpstream:
    """Answers the guard's questions from one Ollama. Its copies for single requests share all that it remembers."""

    client: Ollama
    catalog: Catalog
    windows: Windows
    counters: Counters
    renderer: Renderer
    checkpoints: Checkpoints
    listener: Listener | None = None

    def on_behalf(self, headers: Mapping[str, str], listener: Listener | None = None) -> Self:
        return replace(self, client=self.client.on_behalf(headers), listener=listener)

    async def describe(self, name: str, runner: str = "") -> Model:
        return await self.catalog.describe(self.client, name, runner)

    def default_window(self, model: Model) -> int | None:
        return self.windows.default(self.client, model)

    async def real_window(self, model: Model, chat: Chat, expected: Window, *, doubt: bool = False) -> Window:
        await self.checkpoints.forget_if_unloaded(self.client, model)
        return await self.windows.real(self.client, model, chat, expected, doubt=doubt)

    async def loaded_window(self, model: Model, chat: Chat, expected: Window) -> Window | None:
        return await self.windows.worth_keeping(self.client, model, chat, expected)

    async def load(self, chat: Chat) -> None:
        await load(self.client, chat)

    def counter(self, model: Model, named: str | None, rule: str | None) -> asyncio.Future[TokenCounter]:
        return self.counters.get(self.client, model, named, rule)

    async def split_rule(self, model: Model, rendered: str, tokens: int) -> str | None:
        vocabulary = await fetch_vocabulary(self.client, model)
        return await asyncio.to_thread(
            matching_rule, vocabulary, llama_server=model.features.llama_server, rendered=rendered, tokens=tokens
        )

    def can_render(self, model: Model) -> bool:
        return self.renderer.able(model)

    async def render(self, model: Model, chat: Chat) -> str | None:
        return await self.renderer.render(self.client, model, chat)

    async def keep_head(self, model: Model, chat: Chat, window: Window, counter: TokenCounter) -> None:
        # It only saves time. If something is really wrong, the chat itself will say so.
        with suppress(UpstreamError):
            await self.checkpoints.plant(self.client, model, chat, window, counter)

    def generate(self, chat: Chat) -> AsyncGenerator[list[Event]]:
        # Always streamed, also for a client that isn't, so that the reply can be watched.
        chat = chat.with_fields(stream=True)
        return self.client.stream(chat, self.listener(chat) if self.listener else None)
