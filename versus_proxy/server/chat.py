"""The handler of every chat: decode it, run its turn, write the reply."""

import asyncio
from contextlib import aclosing

from aiohttp import web

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.reading import parse_object
from versus_proxy.chat.wire import LARGE_JSON
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import model_name
from versus_proxy.exchange import Exchange
from versus_proxy.ollama.catalog import is_cloud
from versus_proxy.ollama.upstream import OllamaGuard
from versus_proxy.server.bodies import address_of, read_body
from versus_proxy.server.passthrough import pass_through
from versus_proxy.server.reply import StreamedReply, whole_reply
from versus_proxy.turn.loop import Turn


async def serve_chat(request: web.Request, guard: OllamaGuard, exchange: Exchange) -> web.StreamResponse:
    dialect = address_of(request).dialect()
    raw = await read_body(request)
    if len(raw) > LARGE_JSON:
        chat = await asyncio.to_thread(_decode, raw, dialect, exchange)
    else:
        chat = _decode(raw, dialect, exchange)

    if chat is None or not await _can_guard(guard, chat, exchange):
        exchange.unguarded = True
        return await pass_through(request, guard, exchange)
    if not chat.messages:
        return await _load_or_unload(guard, chat, exchange)

    turn = Turn(guard, chat)
    exchange.turn = turn
    if chat.stream and not chat.renders_only:
        return await _stream(turn, StreamedReply(request, dialect, exchange))
    events = [event async for together in turn.run() for event in together]
    return whole_reply(exchange, dialect.encode_reply(events))


def _decode(raw: bytes, dialect: Dialect, exchange: Exchange) -> Chat | None:
    """None for a cloud model, whose request is not ours to judge."""
    body = parse_object(raw)
    exchange.model = model_name(body)
    return None if is_cloud(exchange.model) else dialect.decode(body)


async def _can_guard(guard: OllamaGuard, chat: Chat, exchange: Exchange) -> bool:
    if not (await guard.model(chat.model)).guardable:
        return False
    exchange.estimate = await guard.unguarded(chat)
    return exchange.estimate is None


async def _load_or_unload(guard: OllamaGuard, chat: Chat, exchange: Exchange) -> web.Response:
    chat = guard.with_window(await guard.shaped(chat), await guard.model(chat.model))
    return whole_reply(exchange, await guard.upstream.client.call(f"/api/{chat.route}", chat.body))


async def _stream(turn: Turn, reply: StreamedReply) -> web.StreamResponse:
    try:
        with reply.kept_alive():
            async with aclosing(turn.run()) as running:
                async for events in running:
                    await reply.send(events)
    except ProxyError as error:
        if not reply.started:
            raise
        reply.fail(error)
    return reply.response
