"""The decision itself: send a chat as it is, trim it, or refuse it."""

import asyncio
from dataclasses import replace

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.guard import refusal
from versus_proxy.guard.abridging import Abridger
from versus_proxy.guard.decisions import Fitted, Refusal
from versus_proxy.guard.size import PromptSize
from versus_proxy.guard.sizer import PromptSizer
from versus_proxy.guard.trimming import trimmed
from versus_proxy.guard.window import Window, divide
from versus_proxy.settings import Policy

# A prompt this many windows long is refused without asking Ollama to render it.
HOPELESS = 16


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
        if not self._observes:
            return decision
        would = decision.action if decision.action != "pass" else None
        return replace(whole, cuts=decision.cuts, abridged=decision.abridged, would=would, observed=True)

    async def _size_up(self, exactly: bool) -> PromptSize:
        """The cheapest count that settles whether the chat fits."""
        bound, slack = await asyncio.to_thread(self.sizer.bound, self.chat)
        # The reply is capped by this count, so it must not hide most of the room either.
        wanted = min(slack, self.budget.reply_limit or slack)
        if not exactly and bound.tokens <= min(self.budget.prompt, self.budget.window - wanted):
            return bound
        at_least = await asyncio.to_thread(self.sizer.costs.at_least, self.chat.messages)
        figure_is_shown = not self._trims or self._observes
        worth_rendering = self.budget.window * HOPELESS if figure_is_shown else self.budget.window
        if self.chat.tools and at_least <= worth_rendering < bound.tokens:
            at_least += (await self.sizer.frame(self.chat)).tokens
        if at_least > worth_rendering:
            return bound
        return await self.sizer.exact(self.chat)

    async def _over_budget(self, whole: Fitted) -> Fitted | Refusal:
        if self._policy.on_overflow == "refuse":
            return await self._refuse(whole, self.budget.prompt)
        fitted = await self._made_smaller(whole) if self._trims else whole
        if fitted.size.tokens > self.budget.ceiling:
            return await self._refuse(fitted, self.budget.ceiling)
        return fitted

    async def _made_smaller(self, whole: Fitted) -> Fitted:
        abridger = await Abridger.if_needed(whole) if self._policy.shrink_tools else None
        if abridger is None:
            return await trimmed(whole, self._policy)

        # The history is cut beside tools that are chosen without it, so that using a tool can't move a cut.
        lean = await abridger.within(abridger.target)
        if lean.frame >= abridger.whole_frame:
            return await trimmed(whole, self._policy)
        chat = self.chat.with_fields(tools=lean.tools)
        sizer = self.sizer.without_prefix()
        size = await Fitting(chat, sizer, self.window, self._policy)._size_up(exactly=False)
        fitted = replace(whole, chat=chat, sizer=sizer, size=size, untrimmed=size.tokens, abridged=lean.names)
        if size.tokens > self.budget.prompt:
            fitted = await trimmed(fitted, self._policy)
        fitted = replace(fitted, sizer=self.sizer, untrimmed=fitted.untrimmed + abridger.whole_frame - lean.frame)

        used = await asyncio.to_thread(abridger.used_tools, fitted.settled, self.budget.prompt)
        if used.isdisjoint(lean.names):
            return fitted
        suited = await abridger.within(lean.frame, used)
        if suited.frame > lean.frame:
            return fitted
        size = replace(fitted.size, label="bound") if fitted.size.label == "exact" else fitted.size
        return replace(fitted, chat=fitted.chat.with_fields(tools=suited.tools), size=size, abridged=suited.names)

    async def _refuse(self, smallest: Fitted, limit: int) -> Refusal:
        return Refusal(
            error=await self._why_not(smallest, limit),
            chat=self.chat,
            asked=self.chat,
            size=smallest.size,
            untrimmed=smallest.size.tokens,
            window=self.window,
            budget=self.budget,
            sizer=self.sizer,
        )

    async def _why_not(self, smallest: Fitted, limit: int) -> ProxyError:
        chat = smallest.chat
        parts = await asyncio.to_thread(smallest.parts)
        if chat.route == "chat":
            frame = await self.sizer.frame(chat)
            system = [message for message in chat.messages if message.get("role") == "system"]
            fixed = frame.tokens + sum(frame.costs.text(message.get("content", "")) for message in system)
            if fixed > limit:
                return refusal.fixed_too_large(chat, fixed, limit, parts, self.window)
        return refusal.too_long(chat, smallest.size.tokens, limit, parts, self.window, self.budget)
