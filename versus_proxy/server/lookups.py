"""The handlers of what clients ask beside their chats: models, their windows, and the size of a request."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus

from aiohttp import web

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.chat.wire import fields, parse_request
from versus_proxy.dialects.anthropic import Anthropic
from versus_proxy.dialects.native import checked_chat, checked_generate
from versus_proxy.exchange import Exchange
from versus_proxy.guards import LiveGuard
from versus_proxy.server.advertise import Advertiser
from versus_proxy.server.bodies import address_of, read_body
from versus_proxy.server.passthrough import pass_through
from versus_proxy.server.reply import whole_reply


async def show(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    body = await asyncio.to_thread(parse_request, await read_body(request))
    return whole_reply(exchange, await Advertiser(guard).show(body))


async def tags(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    return whole_reply(exchange, await Advertiser(guard).tags())


async def runners(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.StreamResponse:
    if not guard.settings.client_window:
        return await pass_through(request, guard, exchange)
    return whole_reply(exchange, await Advertiser(guard).runners(guard.settings.client_window))


async def models(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    return whole_reply(exchange, await Advertiser(guard).models(address_of(request).target))


async def count_anthropic(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    sized = await guard.count(await _chat(request, Anthropic().decode))
    return whole_reply(exchange, {"input_tokens": sized.size.tokens})


async def count(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    sized = await guard.count(await _chat(request, _native))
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
        "hidden_tools": sized.chat.hidden_tools,
    }
    return whole_reply(exchange, answer)


async def not_found(request: web.Request, guard: LiveGuard, exchange: Exchange) -> web.Response:
    raise ProxyError(f"versus-proxy has no route {request.method} {address_of(request).route}", HTTPStatus.NOT_FOUND)


async def _chat(request: web.Request, decode: Callable[[Json], Chat]) -> Chat:
    raw = await read_body(request)
    return replace(await asyncio.to_thread(lambda: decode(parse_request(raw))), sent_bytes=len(raw))


def _native(body: Json) -> Chat:
    return checked_generate(body) if "prompt" in fields(body, {"prompt": str}, "") else checked_chat(body)
