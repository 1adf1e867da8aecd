"""The handler of every chat: decode it, run its turn, write the reply."""

from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from http import HTTPStatus

from aiohttp import web

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.threads import in_thread_if_large
from versus_proxy.chat.wire import parse_request
from versus_proxy.dialects.native import model_name
from versus_proxy.exchange import Exchange
from versus_proxy.guard.mending import mends
from versus_proxy.guards import LiveGuard
from versus_proxy.server.bodies import address_of, read_body
from versus_proxy.server.passthrough import pass_through
from versus_proxy.server.reply import StreamedReply, whole_reply
from versus_proxy.settings import Policy
from versus_proxy.turn.turn import Turn
from versus_proxy.upstream.catalog import is_cloud


async def serve_chat(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.StreamResponse:
    with _as_proxy_errors():
        return await _serve(request, guard, exchange)


@contextmanager
def _as_proxy_errors() -> Iterator[None]:
    """A bug of ours reaches the client in its own dialect, and the log with its cause."""
    try:
        yield
    except (ProxyError, ConnectionError, web.HTTPException):
        raise
    except Exception as error:
        message = f"versus-proxy failed with {type(error).__name__}. This is a bug in the proxy; its log has more"
        raise ProxyError(message, HTTPStatus.INTERNAL_SERVER_ERROR.value, "internal_error") from error


async def _serve(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.StreamResponse:
    address = address_of(request)
    dialect = address.dialect()
    raw = await read_body(request)

    def decode() -> Chat | None:
        """None for a request that is not ours to judge."""
        body = parse_request(raw)
        if guard.upstream.unnamed_model and not body.get("model"):
            body["model"] = guard.upstream.unnamed_model
        exchange.model = model_name(body)
        is_relayed = is_cloud(exchange.model) or address.route in guard.upstream.relayed_routes
        return None if is_relayed else replace(dialect.decode(body), sent_bytes=len(raw))

    chat = await in_thread_if_large(decode, len(raw))
    exchange.decoded = chat
    if chat is None or not await _can_guard(guard, chat, exchange):
        exchange.unguarded = True
        return await pass_through(request, guard, exchange)
    if not chat.messages:
        return await _load_or_unload(guard, chat, exchange)

    if (await guard.model(chat.model)).speaks_openai:
        dialect.thinking_fields.append("reasoning_content")
    turn = Turn(guard, chat)
    exchange.turn = turn
    if chat.stream and not chat.renders_only:
        return await _stream(turn, StreamedReply(request, dialect, exchange), guard.settings)
    return whole_reply(exchange, dialect.encode_reply(await turn.whole_reply()))


async def _can_guard(guard: LiveGuard, chat: Chat, exchange: Exchange) -> bool:
    if not (await guard.model(chat.model, chat.runner)).guardable:
        return False
    exchange.estimate = await guard.unguarded(chat)
    return exchange.estimate is None


async def _load_or_unload(guard: LiveGuard, chat: Chat, exchange: Exchange) -> web.Response:
    model = await guard.model(chat.model)
    chat = guard.with_window(await guard.shaped(chat), model)
    return whole_reply(exchange, await guard.upstream.load_or_unload(model, chat))


async def _stream(turn: Turn, reply: StreamedReply, policy: Policy) -> web.StreamResponse:
    try:
        with _as_proxy_errors(), reply.kept_alive(eagerly=mends(policy)):
            async with aclosing(turn.run()) as running:
                async for events in running:
                    await reply.send(events)
    except ProxyError as error:
        if not reply.started:
            raise
        reply.fail(error)
    return reply.response
