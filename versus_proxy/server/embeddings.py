"""The handler of `/api/embed`, where Ollama cuts a long text short without a word."""

import asyncio

from aiohttp import web
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json, ProxyError
from versus_proxy.chat.wire import LONGEST_NAME, fields, parse_request
from versus_proxy.exchange import Exchange
from versus_proxy.guards import LiveGuard
from versus_proxy.server.bodies import MAX_BODY, read_body
from versus_proxy.server.passthrough import pass_through
from versus_proxy.server.reply import whole_reply
from versus_proxy.upstream.failures import PromptTooLongError


async def embed(
    log: FilteringBoundLogger, request: web.Request, guard: LiveGuard, exchange: Exchange
) -> web.StreamResponse:
    """Asks Ollama to refuse what it would cut. If it does, the client gets what it asked for, and is told."""
    body = await _body_that_allows_a_cut(request)
    if body is None:
        return await pass_through(request, guard, exchange)
    ollama = guard.upstream.client
    try:
        return whole_reply(exchange, await ollama.call("/api/embed", body | {"truncate": False}))
    except PromptTooLongError:
        response = whole_reply(exchange, await ollama.call("/api/embed", body))
    log.warning(
        "Ollama embedded only the start of a text that is longer than the model's window; send shorter pieces",
        model=str(body.get("model"))[:LONGEST_NAME],
    )
    response.headers["X-Versus-Truncated"] = "input"
    return response


async def _body_that_allows_a_cut(request: web.Request) -> Json | None:
    if (request.content_length or 0) > MAX_BODY:
        return None
    raw = await read_body(request)
    try:
        body = fields(await asyncio.to_thread(parse_request, raw), {"truncate": bool}, "")
    except ProxyError:
        # Ollama words what is wrong with it.
        return None
    return body if body.get("truncate", True) else None
