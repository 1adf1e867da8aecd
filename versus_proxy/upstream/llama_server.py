"""A real llama-server as the guard's upstream."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

from cachetools import LRUCache, TTLCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.chat.events import Event, Finished, as_chunk, envelope
from versus_proxy.chat.wire import to_line
from versus_proxy.tokens.counter import TokenCounter
from versus_proxy.upstream.catalog import KEPT_MODELS, VERSION_SECONDS, Catalog
from versus_proxy.upstream.client import JSON_BODY, Client, Tap
from versus_proxy.upstream.counters import Counters
from versus_proxy.upstream.failures import UpstreamError
from versus_proxy.upstream.live import LiveUpstream
from versus_proxy.upstream.llama_chats import EventReader, request_for
from versus_proxy.upstream.llama_models import LlamaClient
from versus_proxy.upstream.model import Model, model_from_show
from versus_proxy.upstream.protocol import KEPT_RENDERINGS, Generation, Rendering, Window, is_small, render_key


@dataclass(frozen=True)
class LlamaUpstream(LiveUpstream):
    # Ollama would put this route's prompt into the template.
    relayed_routes = ("/v1/completions",)
    unnamed_model = "default"

    client: LlamaClient
    # Models by the names that clients gave. A slot that has shrunk meanwhile shows itself by a rejection.
    models: TTLCache[str, Model]
    renderings: LRUCache[tuple[str, str], Rendering]

    @classmethod
    def over(cls, client: Client, log: FilteringBoundLogger) -> Self:
        models: TTLCache[str, Model] = TTLCache(KEPT_MODELS, VERSION_SECONDS)
        return cls(LlamaClient.like(client), Catalog(), Counters(log), models, LRUCache(KEPT_RENDERINGS))

    async def describe(self, name: str, runner: str = "") -> Model:
        if model := self.models.get(name):
            return model
        listed = await self.client.find(name, load=True)
        tag = listed.tag()
        model = model_from_show(tag["name"], tag["digest"], await self.catalog.version(self.client), listed.show([]))
        self.models[name] = model
        return model

    def default_window(self, model: Model) -> int | None:
        return model.slot

    async def window(
        self, model: Model, chat: Chat, expected: Window, *, may_differ: bool = False, doubt: bool = False
    ) -> Window:
        if doubt:
            self.models.clear()
        slot = (await self.describe(chat.model)).slot or expected.tokens
        return expected if expected.is_chosen_by_proxy and expected.tokens < slot else Window(slot, "slot")

    def counter(self, model: Model, named: str | None, rule: str | None) -> asyncio.Future[TokenCounter]:
        return self.counters.get(self.client, model, named, rule)

    async def render(self, model: Model, chat: Chat) -> Rendering:
        key = (model.digest, render_key(chat)) if is_small(chat) else None
        if key and key in self.renderings:
            return self.renderings[key]
        request = request_for(chat, model, with_images=False)
        text = (request if "messages" not in request else await self.client.call("/apply-template", request))["prompt"]
        counted = await self.client.call("/tokenize", {"model": model.name, "content": text, "add_special": True})
        rendering = Rendering(text, len(counted["tokens"]))
        if key:
            self.renderings[key] = rendering
        return rendering

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        chat = generation.native
        tap = self.listener(chat) if self.listener else None
        try:
            async with aclosing(self._events(chat, generation.model, tap)) as reply:
                async for events in reply:
                    if tap:
                        # Recordings hold every generation in Ollama's form.
                        tap(HTTPStatus.OK.value, to_line(as_chunk(events, chat.model, chat.route)) + b"\n")
                    yield events
        except ProxyError:
            # The server may come back with another model.
            self.models.clear()
            raise

    async def load_or_unload(self, model: Model, chat: Chat) -> Json:
        """Describing the model has loaded it, and the server decides when it goes."""
        return as_chunk([Finished("load")], chat.model, chat.route)

    async def _events(self, chat: Chat, model: Model, tap: Tap | None) -> AsyncGenerator[list[Event]]:
        if chat.renders_only:
            debug_info = {"rendered_template": (await self.render(model, chat)).text}
            yield [Finished(None, chunk=envelope(chat.model) | {"_debug_info": debug_info})]
            return
        request = request_for(chat, model) | {"stream_options": {"include_usage": True}}
        path = "/v1/chat/completions" if "messages" in request else "/v1/completions"
        reader = EventReader(chat.model)
        pending = b""
        async with self.client.open("POST", path, self.client.encoded(request), JSON_BODY) as response:
            if response.status != HTTPStatus.OK:
                await self.client.body_or_error(response, tap)
            try:
                async for data in self.client.read(response):
                    *lines, pending = (pending + data).split(b"\n")
                    for events in (events for line in lines for events in reader.feed(line)):
                        yield events
                        if isinstance(events[-1], Finished):
                            return
            except UpstreamError as error:
                if tap:
                    tap(response.status, to_line({"error": error.message}) + b"\n")
                raise
        raise self.client.went_away()
