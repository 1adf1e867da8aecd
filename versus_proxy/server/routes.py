"""Every route in one table, and the handlers."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from http import HTTPStatus

from aiohttp import web

from versus_proxy.chat import Chat, Json, ProxyError, to_json
from versus_proxy.chat.wire import fields, parse_request
from versus_proxy.dialects.addresses import DIALECTS
from versus_proxy.dialects.anthropic import Anthropic
from versus_proxy.dialects.native import checked_chat, checked_generate
from versus_proxy.guards import LiveGuard
from versus_proxy.server.advertise import Advertiser
from versus_proxy.server.bodies import json_response, read_body
from versus_proxy.server.embeddings import embed
from versus_proxy.server.visit import Visit, as_proxy_errors
from versus_proxy.settings.values import is_loopback
from versus_proxy.status.board import PAGE, Board
from versus_proxy.turn.turn import turns_for

PAGE_FILES = {"/versus": "index.html"} | {f"/versus/{file.name}": file.name for file in PAGE.iterdir()}
PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:", "Cache-Control": "no-cache"}

# Ollama's gateway for the Codex app, which also leads to OpenAI.
CODEX_APP_ROUTES = ("/api/codex", "/api/codex/*")
# These run a model on a prompt that we can't read, and are reported as unguarded.
OTHER_PROMPT_ROUTES = ("/completion", "/completions", "/infill", "/v1/audio/transcriptions", "/v1/systemone")


@dataclass(frozen=True, slots=True)
class Route:
    """Which handler serves some paths. The methods and paths are globs."""

    methods: Collection[str]
    paths: Collection[str]
    handler: Callable[[Visit, LiveGuard], Awaitable[web.StreamResponse]]
    is_chat: bool = False
    # Pulls and blobs are too large to record, and change nothing that a replay has.
    recorded: bool = False
    needs_key: bool = True
    # It may load or run a model.
    uses_model: bool = False
    # A monitor asks for it, which is the moment to see whether the chats go past us.
    is_monitored: bool = False

    def matches(self, method: str, path: str) -> bool:
        if not any(fnmatchcase(method, glob) for glob in self.methods):
            return False
        return any(fnmatchcase(path, glob) for glob in self.paths)


def route_table(board: Board) -> list[Route]:
    """List the routes. The first that matches serves the request."""
    read = ("GET", "HEAD")
    return [
        Route(["POST"], DIALECTS, _chat, is_chat=True, recorded=True, uses_model=True),
        Route(["POST"], ["/api/show"], _show, recorded=True, is_monitored=True),
        Route(["GET"], ["/api/tags"], _tags, recorded=True),
        Route(["GET"], ["/api/ps"], _runners, recorded=True, is_monitored=True),
        Route(["GET"], ["/v1/models", "/v1/models/*"], _models, recorded=True),
        Route(["POST"], ["/v1/messages/count_tokens"], _count_anthropic, recorded=True, uses_model=True),
        Route(["POST"], ["/versus/count"], _count, recorded=True, uses_model=True),
        Route(read, ["/versus/health"], partial(_health, board), needs_key=False),
        Route(read, ["/versus/status"], partial(_status, board)),
        Route(read, ["/versus/requests/*"], partial(_past_request, board)),
        Route(read, ["/versus/metrics"], partial(_metrics, board)),
        Route(read, PAGE_FILES, _page),
        Route(["*"], ["/versus", "/versus/*"], _not_found),
        Route(["GET"], ["/api/version"], _relay, recorded=True),
        Route(["POST"], ["/api/embed", "/v1/embeddings"], partial(embed, board.log), recorded=True, uses_model=True),
        Route(["POST"], ["/api/embeddings"], _relay, recorded=True, uses_model=True),
        Route(["POST"], CODEX_APP_ROUTES, _relay_from_loopback, is_chat=True, uses_model=True),
        Route(["*"], CODEX_APP_ROUTES, _relay_from_loopback),
        Route(["POST"], OTHER_PROMPT_ROUTES, _relay, is_chat=True, uses_model=True),
        Route(["POST"], ["*"], _relay, uses_model=True),
        Route(["*"], ["*"], _relay),
    ]


async def _chat(visit: Visit, guard: LiveGuard) -> web.StreamResponse:
    with as_proxy_errors():
        chat = await visit.read_chat(guard.upstream)
        model = await guard.model(chat.model, chat.runner) if chat else None
        if not (chat and model and model.guardable):
            return await visit.relay(guard.upstream.client)
        if estimate := await guard.unguarded(chat):
            return await visit.relay(guard.upstream.client, estimate)
        if not chat.messages:
            return visit.answer(await guard.upstream.load_or_unload(model, await guard.load_request(chat)))
        return await visit.run(turns_for(guard, chat), model, keeps_alive_eagerly=guard.settings.mends)


async def _relay(visit: Visit, guard: LiveGuard) -> web.StreamResponse:
    return await visit.relay(guard.upstream.client)


async def _relay_from_loopback(visit: Visit, guard: LiveGuard) -> web.StreamResponse:
    """Ollama serves such a route to its own machine alone, and would take any client of ours for that."""
    if not is_loopback(visit.request.remote or ""):
        raise ProxyError(f"{visit.address.route} is served only to this machine", HTTPStatus.FORBIDDEN.value)
    return await _relay(visit, guard)


async def _show(visit: Visit, guard: LiveGuard) -> web.Response:
    body = await asyncio.to_thread(parse_request, await read_body(visit.request))
    return visit.answer(await Advertiser(guard).show(body, visit.request.headers.get("User-Agent", "")))


async def _tags(visit: Visit, guard: LiveGuard) -> web.Response:
    return visit.answer(await Advertiser(guard).tags())


async def _runners(visit: Visit, guard: LiveGuard) -> web.Response:
    return visit.answer(await Advertiser(guard).runners())


async def _models(visit: Visit, guard: LiveGuard) -> web.Response:
    return visit.answer(await Advertiser(guard).models(visit.address.target))


async def _count_anthropic(visit: Visit, guard: LiveGuard) -> web.Response:
    sized = await guard.count(await _decoded(visit, Anthropic().decode))
    return visit.answer({"input_tokens": sized.size.tokens})


async def _count(visit: Visit, guard: LiveGuard) -> web.Response:
    def native(body: Json) -> Chat:
        return checked_generate(body) if "prompt" in fields(body, {"prompt": str}, "") else checked_chat(body)

    sized = await guard.count(await _decoded(visit, native))
    parts = await asyncio.to_thread(sized.parts)
    answer = {
        "model": sized.chat.model,
        "prompt_tokens": sized.size.tokens,
        "count": sized.size.label,
        "window": sized.budget.window,
        "window_source": sized.window.source,
        "reserve": sized.budget.reserve,
        "budget": sized.budget.prompt,
        "client_window": guard.settings.client_window,
        "on_overflow": guard.settings.on_overflow,
        "steady_vscode": guard.settings.steady_vscode,
        "fits": sized.size.tokens <= sized.budget.prompt,
        "tokenizer": sized.sizer.counter.name,
        "parts": parts.kinds,
        "tools": parts.tools,
        "servers": parts.servers,
        "hidden_tools": sized.request.hidden_tools,
    }
    return visit.answer(answer)


async def _decoded(visit: Visit, decode: Callable[[Json], Chat]) -> Chat:
    raw = await read_body(visit.request)
    return replace(await asyncio.to_thread(lambda: decode(parse_request(raw))), sent_bytes=len(raw))


async def _page(visit: Visit, guard: LiveGuard) -> web.Response:
    file = PAGE / PAGE_FILES[visit.address.route]
    kind = PAGE_TYPES[file.suffix]
    return web.Response(body=file.read_bytes(), content_type=kind, charset="utf-8", headers=PAGE_HEADERS)


async def _health(board: Board, visit: Visit, guard: LiveGuard) -> web.Response:
    return json_response(await board.health(guard))


async def _status(board: Board, visit: Visit, guard: LiveGuard) -> web.Response:
    return json_response(await board.status(guard))


async def _past_request(board: Board, visit: Visit, guard: LiveGuard) -> web.Response:
    try:
        found = await board.feed.turn(int(visit.address.route.rpartition("/")[2]))
    except ValueError:
        found = None
    if found is None:
        raise ProxyError("no such request is kept; /versus/status lists their ids", HTTPStatus.NOT_FOUND)
    if prompt := board.feed.prompts.get(found["id"]):
        # The prompt is JSON already, and may be too large to write again on the event loop.
        body = b'{"prompt":%b,%b' % (prompt, to_json(found)[1:])
        return web.Response(body=body, content_type="application/json", headers={"Cache-Control": "no-store"})
    return json_response(found)


async def _metrics(board: Board, visit: Visit, guard: LiveGuard) -> web.Response:
    return web.Response(body=board.metrics.text(), content_type="text/plain", charset="utf-8")


async def _not_found(visit: Visit, guard: LiveGuard) -> web.Response:
    raise ProxyError(f"versus-proxy has no route {visit.request.method} {visit.address.route}", HTTPStatus.NOT_FOUND)
