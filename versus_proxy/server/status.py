"""The handlers of `GET /versus/...`: the page, its data, metrics and health."""

from aiohttp import web

from versus_proxy.exchange import Exchange
from versus_proxy.ollama.upstream import OllamaGuard
from versus_proxy.server.bodies import address_of, json_response
from versus_proxy.status.board import PAGE, Board

PAGE_FILES = {"/versus": "index.html"} | {f"/versus/{file.name}": file.name for file in PAGE.iterdir()}
PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:", "Cache-Control": "no-cache"}


async def page(request: web.Request, guard: OllamaGuard, exchange: Exchange) -> web.Response:
    file = PAGE / PAGE_FILES[address_of(request).route]
    kind = PAGE_TYPES[file.suffix]
    return web.Response(body=file.read_bytes(), content_type=kind, charset="utf-8", headers=PAGE_HEADERS)


async def health(board: Board, request: web.Request, guard: OllamaGuard, exchange: Exchange) -> web.Response:
    return json_response(await board.health(guard))


async def status(board: Board, request: web.Request, guard: OllamaGuard, exchange: Exchange) -> web.Response:
    return json_response(await board.status(guard))


async def metrics(board: Board, request: web.Request, guard: OllamaGuard, exchange: Exchange) -> web.Response:
    return web.Response(body=board.metrics.text(), content_type="text/plain", charset="utf-8")
