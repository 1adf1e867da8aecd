"""A real llama-server as the guard's upstream."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

from aiohttp import ClientResponse
from cachetools import LRUCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Chat, Json
from versus_proxy.chat.events import Event, Finished, as_chunk, envelope
from versus_proxy.chat.wire import to_line
from versus_proxy.tokens.counter import TokenCounter
from versus_proxy.upstream.catalog import KEPT_MODELS, Catalog
from versus_proxy.upstream.client import JSON_BODY, Client, Tap
from versus_proxy.upstream.counters import Counters
from versus_proxy.upstream.failures import UpstreamError
from versus_proxy.upstream.live import LiveUpstream
from versus_proxy.upstream.llama_chats import request_for
from versus_proxy.upstream.llama_models import LlamaClient
from versus_proxy.upstream.llama_replies import EventReader
from versus_proxy.upstream.model import Model, model_from_show
from versus_proxy.upstream.protocol import KEPT_RENDERINGS, Generation, Rendering, Window, is_small, render_key
from versus_proxy.upstream.stops import stopped_at, stops_of

_TAG = re.compile(r"<\S+>|\[\S+\]")


@dataclass(frozen=True)
class LlamaUpstream(LiveUpstream):
    # Ollama would put this route's prompt into the template.
    relayed_routes = ("/v1/completions",)
    unnamed_model = "default"

    client: LlamaClient
    # By digest.
    models: LRUCache[str, Model]
    renderings: LRUCache[tuple[str, str], Rendering]

    @classmethod
    def over(cls, client: Client, log: FilteringBoundLogger) -> Self:
        return cls(LlamaClient.like(client), Catalog(), Counters(log), LRUCache(KEPT_MODELS), LRUCache(KEPT_RENDERINGS))

    async def describe(self, name: str, runner: str = "") -> Model:
        """Ask on every turn, since the server may have been started again with another window or model."""
        listed = await self.client.find(name, load=True)
        tag = listed.tag()
        if tag["digest"] not in self.models:
            show = listed.show([]) | await self.client.template_facts(listed)
            version = await self.catalog.version(self.client)
            self.models[tag["digest"]] = model_from_show(tag["name"], tag["digest"], version, show)
        return self.models[tag["digest"]]

    def default_window(self, model: Model) -> int | None:
        return model.slot

    async def window(
        self, model: Model, chat: Chat, expected: Window, *, may_differ: bool = False, doubt: bool = False
    ) -> Window:
        slot = (await self.describe(chat.model) if doubt else model).slot or expected.tokens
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
        async with aclosing(self._reply(generation, tap)) as reply:
            async for events in reply:
                if tap:
                    # Recordings hold every generation in Ollama's form.
                    tap(HTTPStatus.OK.value, to_line(as_chunk(events, chat.model, chat.route)) + b"\n")
                yield events

    async def load_or_unload(self, model: Model, chat: Chat) -> Json:
        """Describing the model has loaded it, and the server decides when it goes."""
        return as_chunk([Finished("load")], chat.model, chat.route)

    def _reply(self, generation: Generation, tap: Tap | None) -> AsyncGenerator[list[Event]]:
        chat, model = generation.native, generation.model
        if chat.renders_only:
            return self._rendering_as_reply(chat, model)
        request = request_for(chat, model)
        passes_timings = bool(request.get("timings_per_token"))
        reader = EventReader(chat.model, passes_fields=chat.is_chat_completion, passes_timings=passes_timings)
        if _says_more_as_a_whole(generation):
            return self._events(request | {"stream": False}, reader, None, tap)
        # Anthropic's clients are told which sequence ended a reply, and the server's stream doesn't say.
        stops = stops_of(chat, model) if chat.translated_from == "anthropic" else []
        request["stream_options"] = {"include_usage": True}
        # The server stops at the end of its slot. Any limit from us would outrank the one that it was started with.
        window = generation.window.tokens if generation.is_guarded and generation.window.source != "slot" else None
        if window or stops:
            request["timings_per_token"] = True
        if not stops:
            return self._events(request, reader, window, tap)
        # The template's own tags never reach us.
        request["stop"] = [stop for stop in stops if _TAG.fullmatch(stop) and stop in model.template]
        return stopped_at(stops, self._events(request, reader, window, tap), reader.finished)

    async def _rendering_as_reply(self, chat: Chat, model: Model) -> AsyncGenerator[list[Event]]:
        debug_info = {"rendered_template": (await self.render(model, chat)).text}
        yield [Finished(None, chunk=envelope(chat.model) | {"_debug_info": debug_info})]

    async def _events(
        self, request: Json, reader: EventReader, window: int | None, tap: Tap | None
    ) -> AsyncGenerator[list[Event]]:
        path = "/v1/chat/completions" if "messages" in request else "/v1/completions"
        async with self.client.open("POST", path, self.client.encoded(request), JSON_BODY) as response:
            if response.status != HTTPStatus.OK:
                await self.client.body_or_error(response, tap)
            try:
                async for events in self._read(response, reader, window):
                    yield events
                    if isinstance(events[-1], Finished):
                        return
            except UpstreamError as error:
                if tap:
                    tap(response.status, to_line({"error": error.message}) + b"\n")
                raise
        raise self.client.went_away()

    async def _read(
        self, response: ClientResponse, reader: EventReader, window: int | None
    ) -> AsyncIterator[list[Event]]:
        if response.content_type == "application/json":
            for events in reader.read_whole(await self.client.body_or_error(response)):
                yield events
            return
        pending = b""
        async for data in self.client.read(response):
            *lines, pending = (pending + data).split(b"\n")
            for line in lines:
                for events in reader.feed(line):
                    yield events
                for events in reader.end("length") if window and reader.tokens >= window else ():
                    yield events


def _says_more_as_a_whole(generation: Generation) -> bool:
    """True if the client wants a whole reply, and that holds what a stream lacks: a prefill, or the debug fields."""
    chat, original = generation.chat, generation.original
    if chat.stream:
        return False
    has_prefill = bool(original) and original[-1].get("role") == "assistant" and original[-1] == chat.messages[-1]
    return bool(chat.translated_from and has_prefill) or bool(chat.body.get("verbose"))
