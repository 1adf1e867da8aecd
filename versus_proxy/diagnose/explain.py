"""Where one request's tokens go, and what the guard would cut from it."""

from dataclasses import dataclass

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.dialects.base import Dialect
from versus_proxy.guard.fit import Decision, acting, fit
from versus_proxy.guard.meter import Meter
from versus_proxy.guard.parts import break_down
from versus_proxy.ollama.client import Ollama
from versus_proxy.ollama.gauge import Gauge
from versus_proxy.recording.format import Recording, RecordingError
from versus_proxy.recording.verify import Guard
from versus_proxy.settings import Policy


@dataclass(frozen=True, slots=True)
class Explanation:
    model: str
    prompt_tokens: int
    count: str
    window: int
    reserve: int
    budget: int
    parts: dict[str, int]
    servers: dict[str, int]
    tools: dict[str, int]
    hidden_tools: tuple[str, ...]
    action: str
    cuts: dict[str, int]
    parts_after: dict[str, int]
    refusal: str | None


async def explain_request(ollama: Ollama, gauge: Gauge, policy: Policy, dialect: Dialect, body: Json) -> Explanation:
    chat = dialect.decode(body)
    if not chat.messages:
        raise ProxyError("there are no messages to count")
    model = await gauge.local_model(ollama, chat.model)
    chat = await gauge.shaped(dialect.for_model(chat, model), model, policy)
    prepared = await gauge.prepare(ollama, chat, model, policy)
    decision = await fit(prepared.chat, prepared.meter, prepared.window, acting(policy))
    count = await prepared.meter.exact(prepared.chat)
    return _explain(prepared.chat, prepared.meter, decision, count.tokens, count.label)


async def explain_turn(recording: Recording, turn: int | None, guard: Guard) -> Explanation:
    """With no `turn`, the last one that reached the guard."""
    chosen, last = None, 0
    for last, record in recording.chats():
        chosen = record if last == turn or (turn is None and record.facts) else chosen
    if chosen is None:
        raise RecordingError(f"there is no such turn; the recording has {last}")
    again = await guard.decide(chosen, never_observe=True)
    decision, recorded = again.decision, chosen.decision
    if recorded and chosen.prompt_tokens and (recorded.action, recorded.would) == ("pass", None) and not again.reshaped:
        return _explain(again.chat, again.meter, decision, chosen.prompt_tokens, "exact")
    label = "bound" if decision.cuts and decision.count.label == "exact" else decision.count.label
    return _explain(again.chat, again.meter, decision, decision.untrimmed, label)


def _explain(chat: Chat, meter: Meter, decision: Decision, tokens: int, label: str) -> Explanation:
    parts = break_down(chat, meter.model, meter.scale, tokens)
    after = break_down(decision.chat, meter.model, meter.scale, decision.count.tokens) if decision.cuts else parts
    return Explanation(
        model=chat.model,
        prompt_tokens=tokens,
        count=label,
        window=decision.budget.window,
        reserve=decision.budget.reserve,
        budget=decision.budget.prompt,
        parts=parts.kinds,
        servers=parts.servers,
        tools=parts.tools,
        hidden_tools=chat.hidden_tools,
        action=decision.action,
        cuts=decision.cuts,
        parts_after=after.kinds,
        refusal=decision.refusal.message if decision.refusal else None,
    )
