"""The decision: send a chat as it is, trim it, or refuse it."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Literal

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.guard import refusal
from versus_proxy.guard.count import Corrections, Count, Margin
from versus_proxy.guard.meter import Meter
from versus_proxy.guard.parts import break_down
from versus_proxy.guard.trim import trim
from versus_proxy.guard.window import Budget, Window, divide
from versus_proxy.settings import Policy

Action = Literal["pass", "trim", "refuse", "unguarded"]

# A prompt this many windows long is refused without asking Ollama to render it.
HOPELESS = 16
# How far past the window to assume a prompt was, when Ollama rejected it without a figure.
ASSUMED_OVERFLOW = 1.1


@dataclass(frozen=True, slots=True)
class Decision:
    action: Action
    chat: Chat
    window: Window
    budget: Budget
    count: Count
    untrimmed: int
    cuts: dict[str, int] = field(default_factory=dict)
    refusal: ProxyError | None = None
    # What `observe` would have done instead of passing the chat.
    would: Action | None = None
    observed: bool = False

    @property
    def room(self) -> int:
        """Tokens left for the reply."""
        return max(1, self.budget.window - self.count.tokens)

    @property
    def capped(self) -> bool:
        """Whether the window, and not the client's own limit, is what would stop a long reply."""
        return not self.observed and self.room < (self.budget.reply_limit or self.room + 1)

    def outgoing(self) -> Chat:
        """The request for Ollama."""
        if self.observed:
            return self.chat
        chat = self.chat.with_fields(truncate=False)
        # Changing shift reloads the model, so cap the reply instead.
        return chat.with_options(num_predict=self.room) if self.capped else chat


async def fit(chat: Chat, meter: Meter, window: Window, policy: Policy) -> Decision:
    return await _Fitting(chat, meter, window, policy).decide()


def acting(policy: Policy) -> Policy:
    """The policy whose decision `observe` reports."""
    return policy.model_copy(update={"on_overflow": "trim"}) if policy.on_overflow == "observe" else policy


async def refit(
    sent: Decision, chat: Chat, meter: Meter, window: Window, policy: Policy, error: ProxyError
) -> Decision:
    """Ollama found `sent` too long. Decide again from an exact count, raised if even that says it fits."""
    exact = await meter.exact(sent.chat)
    actual = _size_of_rejected(error, exact, window)
    by_parts = Margin(max(0, actual / max(1, (sent.count if sent.action == "trim" else exact).uncorrected) - 1))
    by_render = Margin(max(0, actual / max(1, exact.uncorrected) - 1))
    raised = Corrections({"parts": by_parts, "trimmed": by_parts, "rendered": by_render}, meter.scale.image)
    return await _Fitting(chat, replace(meter, corrections=raised, anchor=None), window, policy).decide(certain=True)


def still_too_long(sent: Decision, meter: Meter, error: ProxyError) -> Decision:
    """Ollama's own overflow error, as the refusal that clients understand."""
    count = replace(sent.count, tokens=_size_of_rejected(error, sent.count, sent.window), label="estimate")
    parts = break_down(sent.chat, meter.model, meter.scale, count.tokens)
    too_long = refusal.too_long(sent.chat, count.tokens, sent.budget.prompt, parts, sent.window, sent.budget)
    return replace(sent, action="refuse", count=count, refusal=too_long)


def _size_of_rejected(error: ProxyError, ours: Count, window: Window) -> int:
    size = refusal.reported_size(error) or ours.tokens
    return size if size >= window.tokens else int(window.tokens * ASSUMED_OVERFLOW)


class _Fitting:
    def __init__(self, chat: Chat, meter: Meter, window: Window, policy: Policy) -> None:
        self.chat = chat
        self.meter = meter
        self.window = window
        self.policy = policy
        self.budget = divide(window, meter.model, chat.options, policy)
        self.trims = policy.on_overflow != "refuse" and chat.route == "chat"

    async def decide(self, *, certain: bool = False) -> Decision:
        count = await self._size_up(certain)
        decision = self._decision("pass", count)
        if count.tokens > self.budget.prompt:
            decision = await self._overflow(count)
        if self.policy.on_overflow == "observe":
            would = decision.action if decision.action != "pass" else None
            return replace(self._decision("pass", count), cuts=decision.cuts, would=would, observed=True)
        return decision

    async def _size_up(self, certain: bool) -> Count:
        """The cheapest count that settles whether the chat fits."""
        bound, slack = await asyncio.to_thread(self.meter.bound, self.chat)
        # The reply is capped by this count, so it must not hide most of the room either.
        wanted = min(slack, self.budget.reply_limit or slack)
        if not certain and bound.tokens <= min(self.budget.prompt, self.budget.window - wanted):
            return bound
        at_least = await asyncio.to_thread(self.meter.scale.at_least, self.chat.messages)
        figure_is_shown = not self.trims or self.policy.on_overflow == "observe"
        if at_least > self.budget.window * HOPELESS or (at_least > self.budget.window and not figure_is_shown):
            return bound
        return await self.meter.exact(self.chat)

    async def _overflow(self, count: Count) -> Decision:
        if self.policy.on_overflow == "refuse":
            return await self._refuse(self.chat, count, self.budget.prompt)
        decision = await self._trim(count) if self.trims else self._decision("pass", count)
        if decision.count.tokens > self.budget.ceiling:
            return await self._refuse(decision.chat, decision.count, self.budget.ceiling)
        return decision

    async def _trim(self, count: Count) -> Decision:
        scale, frame, measured = await self.meter.measured(self.chat)
        margin = self.meter.margin("trimmed")
        budget, ceiling = margin.remove(self.budget.prompt), margin.remove(self.budget.ceiling)

        async def within(budget: int, ceiling: int) -> Decision:
            trimmed = await asyncio.to_thread(
                trim, self.chat.messages, scale, self.policy, frame=frame, budget=budget, ceiling=ceiling
            )
            if not trimmed.cuts:
                return replace(self._decision("pass", count), untrimmed=trimmed.untrimmed)
            size = self.meter.count(trimmed.tokens, "trimmed", "bound" if measured else "estimate")
            chat = self.chat.with_fields(messages=trimmed.messages)
            untrimmed = count.tokens if count.method == "rendered" else trimmed.untrimmed
            return Decision("trim", chat, self.window, self.budget, size, untrimmed, trimmed.cuts)

        decision = await within(budget, ceiling)
        if decision.action == "pass" and count.tokens > margin.add(decision.untrimmed):
            # The template costs more here than its measured allowances; aim lower by as much.
            missed = count.tokens - decision.untrimmed
            decision = await within(budget - missed, ceiling - missed)
            decision = replace(decision, count=await self.meter.exact(decision.chat))
        elif (
            self.budget.prompt < decision.count.tokens < 2 * self.budget.window and decision.count.method != "rendered"
        ):
            decision = replace(decision, count=await self.meter.exact(decision.chat))
        return replace(decision, untrimmed=count.tokens) if decision.action == "pass" else decision

    async def _refuse(self, chat: Chat, count: Count, limit: int) -> Decision:
        parts = await asyncio.to_thread(break_down, chat, self.meter.model, self.meter.scale, count.tokens)
        error = refusal.too_long(chat, count.tokens, limit, parts, self.window, self.budget)
        if chat.route == "chat":
            scale, frame, _ = await self.meter.measured(chat)
            fixed = frame + sum(scale.text(m.get("content", "")) for m in chat.messages if m.get("role") == "system")
            if fixed > limit:
                error = refusal.fixed_too_large(chat, fixed, limit, parts, self.window)
        return replace(self._decision("refuse", count), refusal=error)

    def _decision(self, action: Action, count: Count) -> Decision:
        return Decision(action, self.chat, self.window, self.budget, count, count.tokens)
