"""`POST /versus/count`: the exact size of a request, without running it."""

import asyncio
from dataclasses import replace

from versus_proxy.chat import Json, ProxyError
from versus_proxy.dialects.base import Dialect
from versus_proxy.guard.count import Corrections
from versus_proxy.guard.parts import break_down
from versus_proxy.guard.window import divide
from versus_proxy.server.visit import Visit


async def count(visit: Visit, dialect: Dialect, body: Json) -> Json:
    chat = await asyncio.to_thread(dialect.decode, body)
    model = await visit.gauge.local_model(visit.ollama, chat.model)
    if not chat.messages:
        raise ProxyError("there are no messages to count")
    chat = await visit.gauge.shaped(dialect.for_model(chat, model), model, visit.policy)
    prepared = await visit.gauge.prepare(visit.ollama, chat, model, visit.policy)
    # Margins are for deciding. Whoever asks for a count wants the count.
    meter = replace(prepared.meter, corrections=Corrections(image_tokens=prepared.meter.scale.image))
    size = await meter.exact(prepared.chat)
    parts = await asyncio.to_thread(break_down, prepared.chat, model, meter.scale, size.tokens)
    budget = divide(prepared.window, model, prepared.chat.options, visit.policy)
    return {
        "model": chat.model,
        "prompt_tokens": size.tokens,
        "count": size.label,
        "window": budget.window,
        "window_source": prepared.window.source,
        "reserve": budget.reserve,
        "budget": budget.prompt,
        "fits": size.tokens <= budget.prompt,
        "tokenizer": meter.counter.name,
        "parts": parts.kinds,
        "tools": parts.tools,
        "servers": parts.servers,
        "hidden_tools": chat.hidden_tools,
    }
