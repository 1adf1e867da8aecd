"""Wiring: which handler serves which route."""

import asyncio
import posixpath
from collections.abc import AsyncIterator
from functools import partial
from urllib.parse import unquote

from aiohttp import web
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import ProxyError
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import NativeChat, NativeGenerate
from versus_proxy.dialects.reading import fields, parse_object
from versus_proxy.ollama.client import Ollama
from versus_proxy.ollama.gauge import Gauge
from versus_proxy.server.admission import Admission
from versus_proxy.server.advertise import Advertiser
from versus_proxy.server.bodies import json_response, read_body
from versus_proxy.server.count import count
from versus_proxy.server.log import log_exchange, make_logger
from versus_proxy.server.passthrough import client_headers, pass_through
from versus_proxy.server.pipeline import Observer, Pipeline, Visit
from versus_proxy.settings import Settings

DIALECTS: dict[str, type[Dialect]] = {
    "/api/chat": NativeChat,
    "/api/generate": NativeGenerate,
}


def create_app(settings: Settings, log: FilteringBoundLogger | None = None) -> web.Application:
    proxy = Proxy(settings, log or make_logger(settings.log_format))
    # Cancelling the handler is how a client's hang-up reaches Ollama.
    app = web.Application(handler_args={"handler_cancellation": True, "auto_decompress": False})
    app.cleanup_ctx.append(proxy.running)
    app.on_response_prepare.append(proxy.admission.add_cors)
    app.router.add_route("*", r"/{path:[\s\S]*}", proxy.handle)
    return app


class Proxy:
    ollama: Ollama

    def __init__(self, settings: Settings, log: FilteringBoundLogger) -> None:
        self.settings = settings
        self.admission = Admission(settings)
        self.gauge = Gauge(settings, log)
        self.observers: list[Observer] = [partial(log_exchange, log)]

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        async with Ollama.connect(self.settings.upstream, self.admission.via) as self.ollama:
            yield

    async def handle(self, request: web.Request) -> web.StreamResponse:
        route = route_of(request.rel_url.raw_path)
        dialect = DIALECTS.get(route, NativeChat)()
        try:
            self.admission.check(request)
            if (preflight := self.admission.preflight(request)) is not None:
                return preflight
            ollama = self.ollama.on_behalf(client_headers(request))
            visit = Visit(request, request.rel_url.raw_path_qs, self.settings, ollama, self.gauge, self.observers)
            return await self._dispatch(visit, route, dialect)
        except ProxyError as error:
            return json_response(dialect.encode_error(error), error.status)
        except ConnectionError:
            # The client left between two writes.
            raise asyncio.CancelledError from None

    async def _dispatch(self, visit: Visit, route: str, dialect: Dialect) -> web.StreamResponse:
        request, advertiser = visit.request, Advertiser(visit.gauge, visit.ollama, visit.policy)
        match request.method, route:
            case "POST", _ if route in DIALECTS:
                return await Pipeline(visit, dialect).run()
            case "POST", "/api/show":
                return json_response(await advertiser.show(parse_object(await read_body(request))))
            case "GET", "/api/tags":
                return json_response(await advertiser.tags())
            case "POST", "/versus/count":
                body = parse_object(await read_body(request))
                generate = "prompt" in fields(body, {"prompt": str}, "")
                return json_response(await count(visit, (NativeGenerate if generate else NativeChat)().decode(body)))
            case _ if f"{route}/".startswith("/versus/"):
                raise ProxyError(f"versus-proxy has no route {request.method} {route}", 404)
            case _:
                return await pass_through(request, visit.ollama, visit.target)


def route_of(raw_path: str) -> str:
    """The widest reading of a path, so that no spelling that Ollama or a gateway accepts avoids the guard."""
    return posixpath.normpath("/" + unquote(raw_path).lstrip("/")).lower()
