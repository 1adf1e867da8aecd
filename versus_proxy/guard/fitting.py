"""Decides whether a chat is sent as it is, trimmed or refused."""

import asyncio
from dataclasses import replace
from functools import partial
from itertools import takewhile

from versus_proxy.chat import Chat, Message, ProxyError
from versus_proxy.chat.threads import LARGE_TO_COUNT, in_thread_if_large
from versus_proxy.guard import refusal
from versus_proxy.guard.abridging import Abridger
from versus_proxy.guard.budget import divide, largest_reserve
from versus_proxy.guard.decisions import Fitted, Refusal, Rejection
from versus_proxy.guard.sizing import Margin, PromptSize, PromptSizer
from versus_proxy.guard.trimming import trimmed
from versus_proxy.history.steps import read_steps
from versus_proxy.settings import Policy
from versus_proxy.upstream.protocol import Window

# A prompt this many windows long is refused without asking Ollama to render it.
HOPELESS = 16
# A bound may cost the reply this many tokens, or this share of its room, before a rendering is worth its time.
SMALL_SLACK = 1024
SMALL_SLACK_SHARE = 0.125
# No reply is likely to need more.
AMPLE_ROOM = 32768

# How far past the window to assume a prompt was, when Ollama rejected it without a figure.
ASSUMED_OVERFLOW = 1.1


class Fitting:
    """Decides on one chat whose window and tokenizer are known."""

    def __init__(self, chat: Chat, sizer: PromptSizer, window: Window, policy: Policy) -> None:
        self.chat = chat
        self.sizer = sizer
        self.window = window
        self.budget = divide(window, sizer.model, chat.options, policy)
        self._policy = policy
        self._trims = policy.on_overflow != "refuse" and chat.route == "chat"
        self._observes = policy.on_overflow == "observe"

    async def decide(self, *, exactly: bool = False) -> Fitted | Refusal:
        size = await self._size_up(exactly)
        whole = Fitted(
            chat=self.chat,
            asked=self.chat,
            size=size,
            untrimmed=size.tokens,
            window=self.window,
            budget=self.budget,
            sizer=self.sizer,
            client_window=self._policy.client_window,
        )
        decision = whole if size.tokens <= self.budget.prompt else await self._over_budget(whole)
        # What other conversations taught us must not refuse this one, where the server can judge it for itself.
        if isinstance(decision, Refusal) and self.sizer.recalled.margin.ratio and not exactly:
            return await Fitting(self.chat, self.sizer.with_margin(Margin()), self.window, self._policy).decide()
        if not self._observes:
            return decision
        would = decision.action if decision.action != "pass" else None
        return replace(whole, cuts=decision.cuts, abridged=decision.abridged, would=would, observed=True)

    async def _size_up(self, exactly: bool) -> PromptSize:
        """The cheapest count that settles whether the chat fits."""
        sizing = partial(self.sizer.bound, self.chat)
        bound, slack = await in_thread_if_large(sizing, self.chat.sent_bytes, LARGE_TO_COUNT)
        if not exactly and bound.tokens <= self.budget.prompt and not self._hides_room(bound, slack):
            return bound
        at_least = await asyncio.to_thread(self.sizer.costs.at_least, self.chat.messages)
        figure_is_shown = not self._trims or self._observes
        worth_rendering = self.budget.window * HOPELESS if figure_is_shown else self.budget.window
        if self.chat.tools and at_least <= worth_rendering < bound.tokens:
            at_least += (await self.sizer.frame(self.chat)).tokens
        if at_least > worth_rendering:
            return bound
        return await self.sizer.exact(self.chat)

    def _hides_room(self, bound: PromptSize, slack: int) -> bool:
        """The reply is capped by our count, so a loose one takes room from it."""
        room = self.budget.window - bound.tokens
        if self.budget.reply_limit and self.budget.reply_limit <= room:
            return False
        if slack > room:
            return True
        return room < AMPLE_ROOM and slack > max(SMALL_SLACK, room * SMALL_SLACK_SHARE)

    async def _over_budget(self, whole: Fitted) -> Fitted | Refusal:
        if self._policy.on_overflow == "refuse":
            return await self._refuse(whole, self.budget.prompt)
        fitted = await self._made_smaller(whole) if self._trims else whole
        if fitted.size.tokens > self.budget.ceiling:
            return await self._refuse(fitted, self.budget.ceiling)
        return fitted

    async def _made_smaller(self, whole: Fitted) -> Fitted:
        abridger = await Abridger.if_needed(whole) if self._policy.shrink_tools else None
        if abridger:
            return await abridger.fit(self._policy)
        return await trimmed(whole, self._policy)

    async def _refuse(self, smallest: Fitted, limit: int) -> Refusal:
        return Refusal(
            error=await self._why_not(smallest, limit),
            chat=self.chat,
            asked=self.chat,
            smallest=smallest.chat,
            limit=limit,
            size=smallest.size,
            untrimmed=smallest.size.tokens,
            window=self.window,
            budget=self.budget,
            sizer=self.sizer,
        )

    async def _why_not(self, smallest: Fitted, limit: int) -> ProxyError:
        chat = smallest.chat
        parts = await asyncio.to_thread(smallest.parts)
        for_one_message = False
        if chat.route == "chat":
            frame = await self.sizer.frame(chat)
            system = [message for message in _opening(chat) if message.get("role") == "system"]
            fixed = frame.tokens + sum(frame.costs.text(message.get("content", "")) for message in system)
            # With no reply yet there is nothing to compact, so the larger part is what the user must shrink.
            is_new = len(_opening(self.chat)) == len(self.chat.messages)
            if fixed > limit or (is_new and fixed > smallest.size.tokens - fixed):
                return refusal.fixed_too_large(chat, fixed, limit, parts, self.window, smallest.size.tokens)
            latest = await asyncio.to_thread(_latest_request, self.chat)
            for_one_message = fixed + sum(map(frame.costs.message, latest)) > limit
        tokens = smallest.size.tokens
        return refusal.too_long(chat, tokens, limit, parts, self.window, self.budget, for_one_message=for_one_message)


def _latest_request(chat: Chat) -> list[Message]:
    requests = next((step.requests for step in reversed(read_steps(chat.messages)) if step.requests), [])
    return [entry.message for entry in requests]


def _opening(chat: Chat) -> list[Message]:
    """The messages before the first reply."""
    return list(takewhile(lambda message: message.get("role") != "assistant", chat.messages))


async def with_more_room(fitted: Fitted, room: int, policy: Policy) -> Fitted:
    """The client's chat, trimmed to leave `room` tokens free or as near as can be. `fitted` if that gains nothing."""
    fitting = Fitting(fitted.asked, fitted.sizer, fitted.window, policy)
    # The client's limit on the reply doesn't cap it, since what we append takes from it too.
    fitting.budget = replace(fitting.budget, reserve=min(room, largest_reserve(fitted.window)), is_firm=True)
    decision = await fitting.decide(exactly=True)
    return decision if isinstance(decision, Fitted) and decision.room > fitted.room else fitted


def with_appended(fitted: Fitted, messages: list[Message]) -> Fitted | None:
    """The same prompt with `messages` after it, so that Ollama's cache holds. None if that leaves no room to answer."""
    added = sum(map(fitted.sizer.costs.message, messages))
    size = replace(fitted.size, tokens=fitted.size.tokens + added, without_margin=fitted.size.without_margin + added)
    if size.tokens > fitted.budget.ceiling:
        return None
    if size.label == "exact":
        size = replace(size, label="bound")
    return replace(fitted, chat=fitted.chat.with_fields(messages=[*fitted.chat.messages, *messages]), size=size)


async def warier_sizer(rejection: Rejection, window: Window) -> PromptSizer:
    """A sizer whose margin is large enough to have foreseen the rejection."""
    sent = rejection.fitted
    exact = await sent.sizer.exact(sent.chat)
    actual = _size_of_rejected(rejection, exact, window)
    lowest = min(exact.without_margin, sent.size.without_margin) if sent.cuts else exact.without_margin
    return sent.sizer.with_margin(Margin(max(0, actual / max(1, lowest) - 1), is_confirmed=True))


def as_refusal(rejection: Rejection) -> Refusal:
    """Ollama's own error, in the words that clients understand."""
    sent = rejection.fitted
    tokens = _size_of_rejected(rejection, sent.size, sent.window)
    return Refusal(
        error=refusal.too_long(sent.chat, tokens, sent.budget.prompt, sent.parts(tokens), sent.window, sent.budget),
        chat=sent.chat,
        asked=sent.asked,
        size=replace(sent.size, tokens=tokens, label="estimate"),
        untrimmed=sent.untrimmed,
        cuts=sent.cuts,
        window=sent.window,
        budget=sent.budget,
        sizer=sent.sizer,
    )


def _size_of_rejected(rejection: Rejection, ours: PromptSize, window: Window) -> int:
    size = rejection.error.tokens or ours.tokens
    return size if size >= window.tokens else int(window.tokens * ASSUMED_OVERFLOW)
