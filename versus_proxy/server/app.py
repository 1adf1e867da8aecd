"""The proxy as an aiohttp application."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import ProxyError
from versus_proxy.dialects.routes import Address
from versus_proxy.exchange import Exchange, Transcript
from versus_proxy.guard.guard import Guard
from versus_proxy.ollama.client import Ollama
from versus_proxy.ollama.upstream import OllamaGuard, guard_over
from versus_proxy.recording.recorder import Recorder
from versus_proxy.server.admission import Admission
from versus_proxy.server.bodies import BODY, address_of, json_response, read_body
from versus_proxy.server.passthrough import client_headers
from versus_proxy.server.reply import error_reply
from versus_proxy.server.routes import Route, route_table
from versus_proxy.server.run import catch_all
from versus_proxy.settings import Settings
from versus_proxy.state import StateFolder
from versus_proxy.status.board import Board
from versus_proxy.status.log import make_logger

LONGEST_REASON = 300


def create_app(settings: Settings, log: FilteringBoundLogger | None = None) -> web.Application:
    proxy = Proxy(settings, log or make_logger(settings.log_format))
    app = catch_all(proxy.handle)
    app.cleanup_ctx.append(proxy.running)
    app.on_response_prepare.append(proxy.admission.add_headers)
    return app


class Proxy:
    """Admits each request, hands it to its route with a guard of its own, and reports what came of it."""

    _guard: OllamaGuard

    def __init__(self, settings: Settings, log: FilteringBoundLogger) -> None:
        self.settings = settings
        self.admission = Admission(settings)
        self._log = log
        self._state = StateFolder(settings.state_dir, log)
        self._board = Board(self._state, log)
        self._routes = route_table(self._board)
        self._recorder = Recorder(settings.record, settings, log) if settings.record else None

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        async with Ollama.connect(self.settings.upstream, self.admission.via) as client:
            self._guard = guard_over(client, self.settings, self._state, self._log)
            yield
            if self._recorder:
                await self._recorder.close()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        address = address_of(request)
        route = next(route for route in self._routes if route.matches(request.method, address.route))
        try:
            self.admission.check(request)
            if (preflight := self.admission.preflight(request)) is not None:
                return preflight
            if route.needs_key:
                self.admission.check_key(request)
            settings = self.settings.for_profile(address.profile)
        except ProxyError as error:
            self._log.warning("turned away", status=error.status, reason=error.message[:LONGEST_REASON])
            return json_response(address.dialect().encode_error(error), error.status)
        return await self._serve(request, address, route, settings)

    async def _serve(
        self, request: web.Request, address: Address, route: Route, settings: Settings
    ) -> web.StreamResponse:
        exchange = Exchange(address.dialect().name if route.is_chat else None, address.profile)
        if self._recorder and route.recorded:
            exchange.transcript = Transcript(request.method, address.target.partition("?")[0], request.headers)
        headers = client_headers(request, self.admission.own_headers)
        guard = Guard(self._guard.upstream.on_behalf(headers, exchange.sending), self._guard.experience, settings)
        try:
            if exchange.transcript:
                await read_body(request)
            return await route.handler(request, guard, exchange)
        except ProxyError as error:
            return error_reply(exchange, address.dialect(), error)
        except ConnectionError:
            # The client left between two writes.
            raise asyncio.CancelledError from None
        finally:
            # aiohttp writes the end of the reply after this, so a client that has seen it finds the exchange reported.
            await self._report(request, guard, exchange)

    async def _report(self, request: web.Request, guard: OllamaGuard, exchange: Exchange) -> None:
        exchange.seconds = exchange.elapsed
        if exchange.dialect:
            self._board.observe(exchange)
        if self._recorder and exchange.transcript:
            exchange.transcript.body = request.get(BODY, b"")
            await self._recorder.record(exchange, exchange.transcript, guard.upstream.client)
