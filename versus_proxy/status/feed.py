"""The recent chats, for the status page. It is bounded, and holds no text of a prompt or a reply."""

import asyncio
from collections import deque

from cachetools import FIFOCache

from versus_proxy.chat import Json
from versus_proxy.exchange import Exchange
from versus_proxy.guard.decisions import Decision

KEPT_REQUESTS = 300
KEPT_MODELS = 16
LONGEST_NAME = 200
SHOWN_SERVERS = 8
SETTLE_SECONDS = 0.02


class Feed:
    """Keeps the figures of the latest chats."""

    def __init__(self) -> None:
        self._requests: deque[Json] = deque(maxlen=KEPT_REQUESTS)
        self._models: FIFOCache[str, asyncio.Task[Json]] = FIFOCache(KEPT_MODELS)

    def add(self, exchange: Exchange) -> None:
        model = exchange.guarded_model
        decision = exchange.decision
        name = (model.name if model else exchange.model)[:LONGEST_NAME]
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
            entry |= {"window": decision.window.tokens, "budget": decision.budget.prompt, "cuts": exchange.cut_counts}
            entry |= {"untrimmed": decision.untrimmed if decision.cuts else exchange.tokens, "would": decision.would}
        self._requests.append(entry)
        if model and decision:
            # Not awaited, so that the client never waits for the page's figures.
            filling = _filling(name, decision, exchange.tokens or 0)
            self._models.pop(name, None)
            self._models[name] = asyncio.create_task(filling)

    async def snapshot(self) -> Json:
        models = await asyncio.shield(asyncio.gather(*reversed(list(self._models.values()))))
        return {"models": models, "requests": list(self._requests)}


async def _filling(name: str, decision: Decision, tokens: int) -> Json:
    # A thread that started now would contend with the end of the reply.
    await asyncio.sleep(SETTLE_SECONDS)
    parts = await asyncio.to_thread(decision.parts, tokens)
    return {
        "model": name,
        "window": decision.window.tokens,
        "window_source": decision.window.source,
        "budget": decision.budget.prompt,
        "tokens": tokens,
        "parts": parts.kinds,
        "servers": {glob[:LONGEST_NAME]: cost for glob, cost in list(parts.servers.items())[:SHOWN_SERVERS]},
    }
