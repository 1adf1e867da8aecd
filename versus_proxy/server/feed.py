"""The recent chats, for the status page. It is bounded, and holds no text of a prompt or a reply."""

import asyncio
from collections import deque

from versus_proxy.chat import Json
from versus_proxy.exchange import Exchange
from versus_proxy.guard.fit import Decision
from versus_proxy.guard.meter import Meter
from versus_proxy.guard.parts import break_down

KEPT_REQUESTS = 300
KEPT_MODELS = 16
LONGEST_NAME = 200
SHOWN_SERVERS = 8
SETTLE_SECONDS = 0.02


class Feed:
    def __init__(self) -> None:
        self._requests: deque[Json] = deque(maxlen=KEPT_REQUESTS)
        self._models: dict[str, asyncio.Task[Json]] = {}

    def add(self, exchange: Exchange) -> None:
        prepared, decision = exchange.prepared, exchange.decision
        name = (prepared.meter.model.name if prepared else exchange.model)[:LONGEST_NAME]
        entry: Json = {
            "time": exchange.started,
            "model": name,
            "dialect": exchange.dialect,
            "profile": exchange.profile,
        }
        entry |= {"action": exchange.action, "ending": exchange.ending, "status": exchange.status}
        entry |= {"error": exchange.error and exchange.error.code, "hidden_tools": len(exchange.hidden_tools)}
        entry |= {"tokens": exchange.tokens, "seconds": round(exchange.seconds, 3)}
        if decision:
            entry |= {"window": decision.window.tokens, "budget": decision.budget.prompt, "cuts": decision.cuts}
            entry |= {"untrimmed": decision.untrimmed if decision.cuts else exchange.tokens, "would": decision.would}
        self._requests.append(entry)
        if prepared and decision:
            # Not awaited, so that the client never waits for the page's figures.
            filling = _filling(name, decision, prepared.meter, exchange.tokens or 0)
            self._models.pop(name, None)
            self._models[name] = asyncio.create_task(filling)
            if len(self._models) > KEPT_MODELS:
                del self._models[next(iter(self._models))]

    async def snapshot(self) -> Json:
        models = await asyncio.shield(asyncio.gather(*reversed(self._models.values())))
        return {"models": models, "requests": list(self._requests)}


async def _filling(name: str, decision: Decision, meter: Meter, tokens: int) -> Json:
    # A thread that started now would contend with the end of the reply.
    await asyncio.sleep(SETTLE_SECONDS)
    parts = await asyncio.to_thread(break_down, decision.chat, meter.model, meter.scale, tokens)
    return {
        "model": name,
        "window": decision.window.tokens,
        "window_source": decision.window.source,
        "budget": decision.budget.prompt,
        "tokens": tokens,
        "parts": parts.kinds,
        "servers": {glob[:LONGEST_NAME]: cost for glob, cost in list(parts.servers.items())[:SHOWN_SERVERS]},
    }
