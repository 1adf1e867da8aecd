"""Wiring: which handler serves which route."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json, ProxyError
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import NativeChat, NativeGenerate
from versus_proxy.dialects.reading import fields, parse_object
from versus_proxy.dialects.routes import DIALECTS, Address
from versus_proxy.exchange import Exchange, Transcript
from versus_proxy.ollama.client import Ollama
from versus_proxy.ollama.gauge import Gauge
from versus_proxy.recording.recorder import Recorder
from versus_proxy.server.admission import Admission
from versus_proxy.server.advertise import Advertiser
from versus_proxy.server.bodies import BODY, json_response, read_body
from versus_proxy.server.count import count
from versus_proxy.server.log import log_exchange, make_logger
from versus_proxy.server.passthrough import client_headers, pass_through
from versus_proxy.server.pipeline import Pipeline
from versus_proxy.server.run import catch_all
from versus_proxy.server.status import Status
from versus_proxy.server.visit import Visit
from versus_proxy.settings import Settings


def create_app(settings: Settings, log: FilteringBoundLogger | None = None) -> web.Application:
    proxy = Proxy(settings, log or make_logger(settings.log_format))
    app = catch_all(proxy.handle)
    app.cleanup_ctx.append(proxy.running)
    app.on_response_prepare.append(proxy.admission.add_headers)
    return app


class Proxy:
    ollama: Ollama

    def __init__(self, settings: Settings, log: FilteringBoundLogger) -> None:
        self.settings = settings
        self.log = log
        self.admission = Admission(settings)
        self.gauge = Gauge(settings, log)
        self.status = Status(settings, self.gauge, log)
        self.recorder = Recorder(settings.record, settings, log) if settings.record else None

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        async with Ollama.connect(self.settings.upstream, self.admission.via) as self.ollama:
            yield
            if self.recorder:
                await self.recorder.close()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        address = Address.of(request.rel_url.raw_path_qs)
        dialect = address.dialect()
        try:
            self.admission.check(request)
            if (preflight := self.admission.preflight(request)) is not None:
                return preflight
            if address.route != "/versus/health":
                self.admission.check_key(request)
            ollama = self.ollama.on_behalf(client_headers(request, self.admission.own_headers))
            if request.method in ("GET", "HEAD") and f"{address.route}/".startswith("/versus/"):
                return await self.status.answer(address.route, ollama)
            is_chat = request.method == "POST" and address.route in DIALECTS
            exchange = Exchange(dialect.name if is_chat else None, address.profile)
            if self.recorder and (is_chat or _is_worth_recording(request.method, address.route)):
                exchange.transcript = Transcript(request.method, address.target.partition("?")[0], request.headers)
            policy = self.settings.for_profile(address.profile)
            visit = Visit(request, address.target, policy, ollama, self.gauge, exchange, self._report)
            return await (Pipeline(visit, dialect).run() if is_chat else self._other(visit, address.route, dialect))
        except ProxyError as error:
            self.log.warning("turned away", status=error.status, reason=error.message[:300])
            return json_response(dialect.encode_error(error), error.status)
        except ConnectionError:
            # The client left between two writes.
            raise asyncio.CancelledError from None

    async def _other(self, visit: Visit, route: str, dialect: Dialect) -> web.StreamResponse:
        exchange = visit.exchange

        def whole(body: Json, status: int) -> web.Response:
            response, exchange.ending = json_response(body, status), "done" if status == 200 else "error"
            exchange.answered(status, response.headers, response.body)
            return response

        try:
            if exchange.transcript:
                await read_body(visit.request)
            answer = await self._answer(visit, route, dialect)
            return await pass_through(visit) if answer is None else whole(answer, 200)
        except ProxyError as error:
            return whole(dialect.encode_error(error), error.status)
        finally:
            await self._report(visit)

    async def _answer(self, visit: Visit, route: str, dialect: Dialect) -> Json | None:
        """None for a route that is Ollama's to answer."""
        request, advertiser = visit.request, Advertiser(visit.gauge, visit.ollama, visit.policy)
        match request.method, route:
            case "POST", "/api/show":
                return await advertiser.show(parse_object(await read_body(request)))
            case "GET", "/api/tags":
                return await advertiser.tags()
            case "GET", _ if f"{route}/".startswith("/v1/models/"):
                return await advertiser.models(visit.target)
            case "POST", "/v1/messages/count_tokens":
                counted = await count(visit, dialect, parse_object(await read_body(request)))
                return {"input_tokens": counted["prompt_tokens"]}
            case "POST", "/versus/count":
                body = parse_object(await read_body(request))
                generate = "prompt" in fields(body, {"prompt": str}, "")
                return await count(visit, NativeGenerate() if generate else NativeChat(), body)
            case _ if f"{route}/".startswith("/versus/"):
                raise ProxyError(f"versus-proxy has no route {request.method} {route}", 404)
        return None

    async def _report(self, visit: Visit) -> None:
        exchange = visit.exchange
        exchange.seconds = exchange.elapsed
        if exchange.dialect:
            log_exchange(self.log, exchange)
            self.status.observe(exchange)
        if self.recorder and exchange.transcript:
            exchange.transcript.body = visit.request.get(BODY, b"")
            await self.recorder.record(exchange, exchange.transcript, visit.ollama)


def _is_worth_recording(method: str, route: str) -> bool:
    """What an agent asks beside its chats. Pulls and blobs are too large, and change nothing that a replay has."""
    looks_up = ("/api/show", "/api/embed", "/api/embeddings", "/v1/embeddings", "/v1/messages/count_tokens")
    listing = route.startswith(("/api/tags", "/api/ps", "/api/version", "/v1/models"))
    return listing if method == "GET" else route in (*looks_up, "/versus/count")
