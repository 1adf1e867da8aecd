"""Everything that isn't guarded streams through untouched, in constant memory."""

from collections.abc import Mapping

from aiohttp import web

from versus_proxy.chat import to_json
from versus_proxy.exchange import Exchange
from versus_proxy.guards import LiveGuard
from versus_proxy.server.bodies import BODY, address_of
from versus_proxy.server.reply import whole_reply
from versus_proxy.upstream.failures import UnreachableError

HOP_BY_HOP = frozenset(
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"]
) | {"transfer-encoding", "upgrade"}
# Admission has dealt with these.
ANSWERED_HERE = frozenset(["host", "origin", "expect"])
ABOUT_THE_BODY = frozenset(["content-length", "content-type", "content-encoding", "accept-encoding"])


def end_to_end(headers: Mapping[str, str], also_without: frozenset[str] = frozenset()) -> list[tuple[str, str]]:
    named = {name.strip().lower() for name in headers.get("Connection", "").split(",")}
    dropped = HOP_BY_HOP | named | also_without
    return [(name, value) for name, value in headers.items() if name.lower() not in dropped]


def client_headers(request: web.Request, without: frozenset[str] = frozenset()) -> dict[str, str]:
    """The headers that go with every call that we make for this request."""
    return dict(end_to_end(request.headers, ANSWERED_HERE | ABOUT_THE_BODY | without))


async def pass_through(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.StreamResponse:
    ollama = guard.upstream.client
    if (route := address_of(request).route) in ollama.answered_here:
        return whole_reply(exchange, await ollama.call(route))
    headers = {name: request.headers[name] for name in ABOUT_THE_BODY if name in request.headers}
    data: object = request.content if request.body_exists else None
    if BODY in request:
        # It has been read and decompressed.
        data, headers = request[BODY] or None, {"Content-Type": request.headers.get("Content-Type", "application/json")}
    async with ollama.open(request.method, address_of(request).target, data, headers) as upstream:
        response = web.StreamResponse(status=upstream.status, headers=end_to_end(upstream.headers))
        response.headers.update(exchange.headers())
        exchange.answered(response.status, response.headers)
        await response.prepare(request)
        try:
            async for piece in ollama.read(upstream):
                exchange.wrote(piece)
                await response.write(piece)
            exchange.ending = "done" if upstream.ok else "error"
        except UnreachableError as error:
            exchange.ending, exchange.error = "error", error
            if upstream.content_type == "application/x-ndjson" and upstream.content_length is None:
                await response.write(b"\n" + to_json({"error": error.message}) + b"\n")
            # Returning would look like a clean end.
            if request.transport:
                request.transport.close()
    return response
