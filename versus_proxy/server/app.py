"""The proxy as an aiohttp application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

from aiohttp import web
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import ProxyError
from versus_proxy.exchange import Exchange
from versus_proxy.guards import Guards, LiveGuard
from versus_proxy.server.admission import Admission, new_via
from versus_proxy.server.bodies import address_of, client_headers, json_response, read_body
from versus_proxy.server.listening import catch_all
from versus_proxy.server.log import make_logger
from versus_proxy.server.routes import Route, route_table
from versus_proxy.server.visit import Visit
from versus_proxy.settings import Settings
from versus_proxy.settings.watch import SettingsWatch
from versus_proxy.state import StateFolder
from versus_proxy.status.board import Board
from versus_proxy.status.chat_log import frames_of
from versus_proxy.upstream.client import Client

if TYPE_CHECKING:
    from versus_proxy.recording.recorder import Recorder

ADMISSION = web.RequestKey("admission", Admission)

HOW_TO_SIGN_IN = "This proxy needs its API key. Reload the page, and type the key as the password, with any user name."


def create_app(
    settings: Settings, log: FilteringBoundLogger | None = None, *, watch: SettingsWatch | None = None
) -> web.Application:
    """Make the proxy. With `watch`, edits of the settings file take effect while it runs."""
    proxy = Proxy(settings, log or make_logger(settings.log_format), watch)
    app = catch_all(proxy.handle)
    app.cleanup_ctx.append(proxy.running)
    app.on_response_prepare.append(proxy.add_headers)
    return app


class Proxy:
    """Admits each request, hands it to its route with a guard of its own, and reports what came of it."""

    _guards: Guards

    def __init__(self, settings: Settings, log: FilteringBoundLogger, watch: SettingsWatch | None = None) -> None:
        self._log = log
        self._watch = watch
        self._via = new_via()
        self._state = StateFolder(settings.state_dir, log)
        self._board = Board(self._state, log)
        self._routes = route_table(self._board)
        self._recorder: Recorder | None = None
        self._last_turn = 0
        self.use(settings)

    def use(self, settings: Settings) -> None:
        """Apply settings to the requests to come. A request in flight keeps the settings that it began with."""
        if settings.record:
            from versus_proxy.recording.recorder import Recorder, make_folder, start_tally

            make_folder(settings.record)
            start_tally(settings.record)
            self._recorder = self._recorder or Recorder(self._log)
        self._board.feed.prompts.keep(settings.show_prompts)
        self._settings = settings
        self._admission = Admission(settings, self._via)

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        async with Client.connect(self._settings.upstream, self._via) as client:
            self._guards = Guards(client, self._state, self._log)
            watching = asyncio.create_task(self._watch.follow(self.use, self._log)) if self._watch else None
            yield
            if watching:
                watching.cancel()
            if self._recorder:
                await self._recorder.close()

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        await request.get(ADMISSION, self._admission).add_headers(request, response)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        address = address_of(request)
        route = next(route for route in self._routes if route.matches(request.method, address.route))
        admission = self._admission
        request[ADMISSION] = admission
        try:
            admission.check(request)
            if (preflight := admission.preflight(request)) is not None:
                return preflight
            if route.needs_key:
                admission.check_key(request)
            settings = self._settings.for_profile(address.profile)
        except ProxyError as error:
            self._board.turned_away(error, is_chat=route.is_chat)
            if error.code == "invalid_api_key" and "text/html" in request.headers.get("Accept", ""):
                return web.Response(status=error.status, text=HOW_TO_SIGN_IN)
            return json_response(address.dialect().encode_error(error), error.status)
        return await self._serve(request, route, settings)

    async def _serve(self, request: web.Request, route: Route, settings: Settings) -> web.StreamResponse:
        is_recorded = bool(settings.record) and route.recorded
        visit = Visit(request, settings.upstream_address, is_chat=route.is_chat, is_recorded=is_recorded)
        headers = client_headers(request, request[ADMISSION].own_headers)
        guard = await self._guards.guard(settings, headers, visit.tape.tap_for if is_recorded else None)
        try:
            if is_recorded:
                await read_body(request)
            so_far = visit.exchange if route.is_chat else None
            with self._board.using_a_model(guard, so_far) if route.uses_model else nullcontext():
                response = await route.handler(visit, guard)
            if route.is_monitored:
                self._board.bypass.look(guard)
            return response
        except ProxyError as error:
            return visit.fail(error)
        except ConnectionError:
            # The client left between two writes.
            raise asyncio.CancelledError from None
        finally:
            # aiohttp writes the end of the reply after this, so a client that has seen it finds the exchange reported.
            await self._report(visit.exchange(), guard)

    async def _report(self, exchange: Exchange, guard: LiveGuard) -> None:
        self._guards.note(exchange.error)
        turn = self._next_turn(guard.settings) if exchange.dialect else None
        if turn:
            try:
                self._board.observe(exchange, turn, guard.settings)
            except Exception as error:
                # The reply's last bytes are still to be sent.
                self._log.error("a turn could not be reported", traceback=frames_of(error))
        if exchange.transcript and self._recorder:
            await self._recorder.record(exchange, turn, guard.settings, guard.upstream.client)

    def _next_turn(self, settings: Settings) -> int:
        """Number a chat, for the page, the log and the recording alike."""
        if settings.record and self._recorder:
            self._last_turn = self._recorder.next_turn(settings.record, self._last_turn)
        else:
            self._last_turn += 1
        return self._last_turn
