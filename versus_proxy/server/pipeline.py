"""The one way through: decode, size up, fit or refuse, send, watch, encode."""

import asyncio
from contextlib import aclosing

from aiohttp import web

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import model_name
from versus_proxy.dialects.reading import parse_object
from versus_proxy.dialects.translated import offers_search
from versus_proxy.guard.fit import Decision, fit, refit, still_too_long
from versus_proxy.guard.refusal import is_overflow
from versus_proxy.guard.usage import Usage, is_from_vscode, vscode_usage
from versus_proxy.guard.watch import Watch
from versus_proxy.ollama.catalog import is_cloud
from versus_proxy.ollama.client import LARGE_JSON, OllamaError
from versus_proxy.ollama.gauge import Prepared
from versus_proxy.server.bodies import read_body
from versus_proxy.server.passthrough import pass_through
from versus_proxy.server.responder import Responder
from versus_proxy.server.visit import Visit


class Pipeline:
    def __init__(self, visit: Visit, dialect: Dialect) -> None:
        self.visit = visit
        self.dialect = dialect
        self.exchange = visit.exchange
        self.responder = Responder(visit.request, dialect, self.exchange)

    async def run(self) -> web.StreamResponse:
        try:
            await self._serve()
        except ProxyError as error:
            self.responder.fail(error)
        finally:
            await self.visit.report(self.visit)
        return await self.responder.close()

    async def _serve(self) -> None:
        ollama, gauge, policy = self.visit.ollama, self.visit.gauge, self.visit.policy
        raw = await read_body(self.visit.request)
        chat = await asyncio.to_thread(self._decode, raw) if len(raw) > LARGE_JSON else self._decode(raw)
        model = await gauge.catalog.describe(ollama, chat.model) if chat else None
        if not (chat and model and model.guardable):
            return await self._unguarded()
        asked = self.dialect.for_model(chat, model)
        chat = await gauge.shaped(asked, model, policy)
        if self.dialect.translated and offers_search(chat):
            # The request goes as it came, without the user's tool rules and options.
            self.exchange.left_out = ["settings"] * (chat.body != asked.body)
            self.exchange.decision = await gauge.unguarded(ollama, asked, model, policy)
            return await self._unguarded()
        self.exchange.hidden_tools, self.exchange.left_out = chat.hidden_tools, self.dialect.left_out
        self.responder.streaming = chat.stream and bool(chat.messages) and not chat.body.get("_debug_render_only")
        if not chat.messages:
            return await self._load_or_unload(gauge.with_window(chat, model))

        prepared = self.exchange.prepared = await gauge.prepare(ollama, chat, model, policy)
        decision = self.exchange.first_decision = await fit(prepared.chat, prepared.meter, prepared.window, policy)
        if overflow := await self._relay(prepared, decision):
            window = await gauge.windows.settle(ollama, model, prepared.chat, prepared.window, doubt=True)
            decision = await refit(decision, prepared.chat, prepared.meter, window, policy, overflow)
            if overflow := await self._relay(prepared, decision):
                await self._relay(prepared, still_too_long(decision, prepared.meter, overflow))
        return self.responder.finish()

    def _decode(self, raw: bytes) -> Chat | None:
        body = parse_object(raw)
        self.exchange.model = model_name(body)
        return None if is_cloud(self.exchange.model) else self.dialect.decode(body)

    async def _relay(self, prepared: Prepared, decision: Decision) -> ProxyError | None:
        """Send the chat and pass its reply on. Returns Ollama's error if it found the prompt too long."""
        self.exchange.decision = decision
        if decision.refusal:
            raise decision.refusal
        usage = await self._usage(prepared, decision)
        self.dialect.prompt_tokens = usage.prompt_tokens(decision.count.tokens)
        watch, started = Watch(usage, stop_loops=self.visit.policy.stop_loops), False
        # Always streamed from Ollama, so that the reply can be watched.
        outgoing = decision.outgoing().with_fields(stream=True)
        try:
            with self.responder.kept_alive():
                async with aclosing(self.visit.ollama.stream(outgoing, self.exchange.sending(outgoing))) as chunks:
                    async for chunk in chunks:
                        started = True
                        await self._pass_on(watch.feed(chunk), watch, prepared, decision)
                        if watch.ending == "loop":
                            break
        except OllamaError as error:
            if is_overflow(error) and not started and not decision.observed:
                return error
            if not (explained := watch.explain(error)):
                raise
            await self._pass_on(explained, watch, prepared, decision)
        if not watch.ending:
            raise watch.unfinished()
        return None

    async def _usage(self, prepared: Prepared, decision: Decision) -> Usage:
        if self.visit.policy.steady_vscode and is_from_vscode(prepared.chat) and not decision.observed:
            return await asyncio.to_thread(vscode_usage, prepared.chat, decision, prepared.meter.scale)
        return Usage(decision)

    async def _pass_on(self, chunks: list[Json], watch: Watch, prepared: Prepared, decision: Decision) -> None:
        if watch.ending:
            exchange = self.exchange
            exchange.ending = watch.ending
            exchange.prompt_tokens, exchange.reply_tokens = watch.prompt_tokens, watch.reply_tokens
            if watch.prompt_tokens:
                self.visit.gauge.learn(self.visit.ollama, prepared, decision, watch.prompt_tokens)
        for chunk in chunks:
            await self.responder.send(chunk)

    async def _load_or_unload(self, chat: Chat) -> None:
        await self.responder.send(await self.visit.ollama.call(f"/api/{chat.route}", chat.body))
        self.exchange.ending = "done"
        self.responder.finish()

    async def _unguarded(self) -> None:
        self.exchange.unguarded = True
        self.responder.relayed(await pass_through(self.visit))
