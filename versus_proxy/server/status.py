"""The handlers of `GET /versus/...`, and the wrappers that show other routes to the board."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

from aiohttp import web

from versus_proxy.chat import ProxyError
from versus_proxy.exchange import Exchange
from versus_proxy.guards import LiveGuard
from versus_proxy.server.bodies import address_of, json_response
from versus_proxy.status.board import PAGE, Board

Handler = Callable[[web.Request, LiveGuard, Exchange], Awaitable[web.StreamResponse]]

PAGE_FILES = {"/versus": "index.html"} | {f"/versus/{file.name}": file.name for file in PAGE.iterdir()}
PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:", "Cache-Control": "no-cache"}


def using_a_model(board: Board, handler: Handler) -> Handler:
    """For a route that may load or run a model."""

    async def watched(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.StreamResponse:
        exchange.request_headers = request.headers
        exchange.upstream_address = guard.upstream.client.address
        with board.using_a_model(guard, exchange):
            return await handler(request, guard, exchange)

    return watched


def monitoring(board: Board, handler: Handler) -> Handler:
    """For a route that a monitor asks, which is the moment to see whether the chats go past us."""

    async def watched(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.StreamResponse:
        response = await handler(request, guard, exchange)
        board.bypass.look(guard)
        return response

    return watched


async def page(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    file = PAGE / PAGE_FILES[address_of(request).route]
    kind = PAGE_TYPES[file.suffix]
    return web.Response(body=file.read_bytes(), content_type=kind, charset="utf-8", headers=PAGE_HEADERS)


async def health(board: Board, request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    return json_response(await board.health(guard))


async def status(board: Board, request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    return json_response(await board.status(guard))


async def turn(board: Board, request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    try:
        found = await board.feed.turn(int(address_of(request).route.rpartition("/")[2]))
    except ValueError:
        found = None
    if found is None:
        raise ProxyError("no such request is kept; /versus/status lists their ids", HTTPStatus.NOT_FOUND)
    return json_response(found)


async def metrics(board: Board, request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    return web.Response(body=board.metrics.text(), content_type="text/plain", charset="utf-8")
