"""Decides whether a chat is sent as it is, trimmed or refused."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.threads import LARGE_TO_COUNT, in_thread_if_large
from versus_proxy.guard import refusal
from versus_proxy.guard.abridging import Abridger
from versus_proxy.guard.budget import Budget
from versus_proxy.guard.decisions import Action, Fitted, Refusal, Rejection, break_down
from versus_proxy.guard.shaping import Request
from versus_proxy.guard.sizing import Frame, Margin, PromptSize, PromptSizer
from versus_proxy.guard.trimming import Prompt, Trimmer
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


@dataclass(frozen=True, slots=True)
class Fitting:
    """Decides on one request whose window and tokenizer are known."""

    request: Request
    sizer: PromptSizer
    window: Window
    budget: Budget
    policy: Policy

    @property
    def chat(self) -> Chat:
        return self.request.chat

    @property
    def _trims(self) -> bool:
        return self.policy.on_overflow != "refuse" and self.chat.may_be_cut

    @property
    def _observes(self) -> bool:
        return self.policy.on_overflow == "observe"

    async def decide(self, *, exactly: bool = False, after_rejection: bool = False) -> Fitted | Refusal:
        size = await self._size_up(exactly)
        if (
            (exactly or size.tokens > self.budget.prompt)
            and self.sizer.could_count_images(self.chat)
            and not self._observes
        ):
            sizer = await self.sizer.with_images_counted(self.chat, self.window)
            return await replace(self, sizer=sizer).decide(exactly=exactly, after_rejection=after_rejection)
        whole = Prompt(self.chat, size, size.tokens)
        smallest = await self._made_smaller(whole) if self._trims else whole
        if self.sizer.guess and smallest.cuts and smallest.size.tokens <= self.budget.window:
            smallest = replace(smallest, size=await self.sizer.exact(smallest.chat))
        limit = self.budget.prompt if self.policy.on_overflow == "refuse" else self.budget.ceiling
        is_too_large = smallest.size.tokens > limit
        guess = self.sizer.guess
        if guess and guess != guess.lowest() and (is_too_large or any(cut.instruction for cut in smallest.cuts)):
            # MLX takes a prompt that is somewhat over the window, and its count then teaches the guess.
            return await replace(self, sizer=self.sizer.guessing(guess.lowest())).decide(exactly=exactly)
        if is_too_large and self.sizer.recalled.margin.ratio and not exactly:
            # A margin from other conversations must not refuse this one. The server can judge it for itself.
            return await replace(self, sizer=self.sizer.with_margin(Margin())).decide()
        if is_too_large and not self._observes:
            if not exactly and await asyncio.to_thread(self._fits_but_for_guessed_images, smallest, limit):
                return await replace(self, sizer=replace(self.sizer, image_tokens=1)).decide()
            return await self._refuse(smallest, limit)

        sent, cut = whole if self._observes else smallest, whole if is_too_large else smallest
        would: Action | None = "refuse" if is_too_large else "trim" if cut.cuts or cut.abridged else None
        return Fitted(
            request=self.request,
            chat=sent.chat,
            size=sent.size,
            untrimmed=sent.untrimmed,
            notices=sent.notices,
            cuts=cut.cuts,
            abridged=cut.abridged,
            measured_costs=cut.measured_costs,
            window=self.window,
            budget=self.budget,
            sizer=self.sizer,
            observed=self._observes,
            would=would if self._observes else None,
            after_rejection=after_rejection,
        )

    def _fits_but_for_guessed_images(self, smallest: Prompt, limit: int) -> bool:
        """True if the server, which couldn't count the images, must be left to judge the prompt."""
        chat = smallest.chat
        without_images = smallest.size.tokens - sum(map(self.sizer.costs.images, chat.messages))
        return without_images <= limit and self.sizer.guesses_images(chat)

    async def _size_up(self, exactly: bool) -> PromptSize:
        """Take the cheapest count that settles whether the chat fits."""
        sizing = partial(self.sizer.bound, self.chat)
        bound, slack = await in_thread_if_large(sizing, self.chat.sent_bytes, LARGE_TO_COUNT)
        # A guess can only learn from a whole prompt, as the server renders it.
        may_be_a_bound = not exactly and not self.sizer.guess
        if may_be_a_bound and bound.tokens <= self.budget.prompt and not self._is_too_loose(bound, slack):
            return bound
        at_least = await asyncio.to_thread(self.sizer.costs.at_least, self.chat.messages)
        figure_is_shown = not self._trims or self._observes
        worth_rendering = self.budget.window * HOPELESS if figure_is_shown else self.budget.window
        if self.chat.tools and at_least <= worth_rendering < bound.tokens:
            at_least += (await self.sizer.frame(self.chat)).tokens
        if at_least > worth_rendering:
            return bound
        return await self.sizer.exact(self.chat)

    def _is_too_loose(self, bound: PromptSize, slack: int) -> bool:
        """True if the bound is so loose that capping the reply by it would waste much of the window."""
        room = self.budget.window - bound.tokens
        if self.budget.reply_limit and self.budget.reply_limit <= room:
            return False
        if slack > room:
            return True
        return room < AMPLE_ROOM and slack > max(SMALL_SLACK, room * SMALL_SLACK_SHARE)

    async def _made_smaller(self, whole: Prompt) -> Prompt:
        trimmer = Trimmer(self.request, self.sizer, self.budget, self.policy)
        if self.policy.shrink_tools and (
            abridger := await Abridger.if_needed(trimmer, whole, early=not self._observes)
        ):
            return await abridger.fit()
        return await trimmer.fit(whole) if whole.size.tokens > self.budget.prompt else whole

    async def _refuse(self, smallest: Prompt, limit: int) -> Refusal:
        return Refusal(
            error=await self._why_not(smallest, limit),
            chat=self.chat,
            request=self.request,
            smallest=smallest.chat,
            limit=limit,
            size=smallest.size,
            untrimmed=smallest.size.tokens,
            window=self.window,
            budget=self.budget,
            sizer=self.sizer,
        )

    async def _why_not(self, smallest: Prompt, limit: int) -> ProxyError:
        chat, tokens = smallest.chat, smallest.size.tokens
        parts = await asyncio.to_thread(break_down, chat, self.sizer.model, self.sizer.costs, tokens)
        for_one_message = False
        if chat.route == "chat":
            frame = await self.sizer.frame(chat)
            fixed, latest_request = await asyncio.to_thread(self._fixed_and_latest, frame)
            # With no reply yet there is nothing to compact, so the larger part is what the user must shrink.
            is_new = len(self.request.history.steps) == 1
            if fixed > limit or (is_new and fixed > tokens - fixed):
                return refusal.fixed_too_large(chat, fixed, limit, parts, self.window, tokens)
            for_one_message = fixed + latest_request > limit
        return refusal.too_long(chat, tokens, limit, parts, self.window, self.budget, for_one_message=for_one_message)

    def _fixed_and_latest(self, frame: Frame) -> tuple[int, int]:
        """Size the system prompt with the tools, and the user's latest request."""
        steps = self.request.history.steps
        system = sum(frame.costs.text(entry.text) for entry in steps[0].entries if entry.role == "system")
        latest = next((step.requests for step in reversed(steps) if step.requests), [])
        return frame.tokens + system, sum(frame.costs.message(entry.message) for entry in latest)


async def warier_sizer(rejection: Rejection, window: Window) -> PromptSizer:
    """Make a sizer whose margin is large enough to have foreseen the rejection."""
    sent = rejection.fitted
    exact = await sent.sizer.exact(sent.chat)
    actual = _size_of_rejected(rejection, exact, window)
    lowest = min(exact.without_margin, sent.size.without_margin) if sent.cuts else exact.without_margin
    return sent.sizer.with_margin(Margin(max(0, actual / max(1, lowest) - 1), is_confirmed=True))


def as_refusal(rejection: Rejection) -> Refusal:
    """Reword the server's rejection so that clients understand it."""
    sent = rejection.fitted
    tokens = _size_of_rejected(rejection, sent.size, sent.window)
    return Refusal(
        error=refusal.too_long(sent.chat, tokens, sent.budget.prompt, sent.parts(tokens), sent.window, sent.budget),
        chat=sent.chat,
        request=sent.request,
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
