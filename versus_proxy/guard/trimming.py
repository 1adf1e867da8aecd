"""Runs the trim on a request that is over its budget, with its model's costs and margin."""

import asyncio
import math
from dataclasses import dataclass, replace

from versus_proxy.chat import Chat, tool_name
from versus_proxy.chat.messages import IS_LOADED, loaded_note
from versus_proxy.guard.budget import Budget
from versus_proxy.guard.shaping import Request
from versus_proxy.guard.sizing import Frame, PromptSize, PromptSizer
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim import Cut, Frames, Limits, trim

# A trimmed prompt that is still this many windows long isn't worth an exact count.
WORTH_RENDERING = 2
# Of the reply's reserve, the share that a learned margin may take before anything more is cut for it.
MARGIN_SHARE = 0.5
WORDS_CUT = "some of your earlier messages were shortened or left out"


@dataclass(frozen=True, slots=True)
class Prompt:
    """A request's chat as far as it has been made smaller."""

    chat: Chat
    size: PromptSize
    untrimmed: int
    cuts: tuple[Cut, ...] = ()
    abridged: tuple[str, ...] = ()
    # How many messages the history had when the trim last cut it.
    settled: int = 0
    notices: tuple[str, ...] = ()
    measured_costs: TokenCosts | None = None


@dataclass(frozen=True, slots=True)
class Trimmer:
    request: Request
    sizer: PromptSizer
    budget: Budget
    policy: Policy

    async def fit(self, whole: Prompt, abridged_to: int | None = None) -> Prompt:
        """Cut the history of `whole`, whose tools may be abridged to a frame of `abridged_to`.

        The result is still over the budget if what can't be cut is.
        """
        frame = await self.sizer.frame(whole.chat)
        frames = await self._frames(self.request.chat if abridged_to else whole.chat, frame, abridged_to)
        prompt = await asyncio.to_thread(self._trim, whole, frame, frames)
        by_allowances = self.sizer.margin("trimmed").add(prompt.untrimmed)
        if not prompt.cuts and self._is_over(whole.size) and whole.size.tokens > by_allowances:
            # The template costs more here than its measured allowances, so aim lower by as much.
            prompt = await asyncio.to_thread(self._trim, whole, frame, frames, whole.size.tokens - prompt.untrimmed)
        elif not self._needs_exact_size(prompt.size):
            return prompt if prompt.cuts else whole
        return replace(prompt if prompt.cuts else whole, size=await self.sizer.exact(prompt.chat))

    async def _frames(self, chat: Chat, frame: Frame, abridged_to: int | None) -> Frames:
        """Charge a deferred tool from the result that loaded it on, so that loading one moves no earlier cut."""
        loads = await asyncio.to_thread(loads_in, chat)
        most = max(frame.tokens, abridged_to) if abridged_to else math.inf
        if not loads:
            return Frames(frame.tokens, max(frame.tokens, abridged_to or 0))
        at_first = [tool for tool in chat.tools if tool_name(tool) not in loads]
        first = tokens = int(min(most, (await self.sizer.frame(chat.with_fields(tools=at_first))).tokens))
        later = {}
        for tool in sorted(chat.tools, key=lambda tool: loads.get(tool_name(tool), 0)):
            if position := loads.get(tool_name(tool)):
                tokens += frame.costs.tools([tool]) - frame.costs.allowance.tool_preamble
                later[position] = int(min(most, tokens))
        later[max(later)] = max(later[max(later)], frame.tokens)
        return Frames(frame.tokens, first, later)

    def _trim(self, whole: Prompt, frame: Frame, frames: Frames, lower_by: int = 0) -> Prompt:
        """Cuts are placed without the learned margin, so that every proxy makes the same. The margin only adds more."""
        budget, margin = self.budget, self.sizer.margin("trimmed")
        limits = Limits(budget.prompt - lower_by, budget.ceiling - lower_by, budget.is_firm)
        tighter = None
        if margin.ratio:
            most = margin.remove(self._most_with_margin)
            tighter = Limits(most - lower_by, margin.remove(budget.ceiling) - lower_by, budget.is_firm)
        result = trim(self.request.history, frame.costs, self.policy, frames, limits, tighter)
        if not result.cuts:
            return Prompt(whole.chat, whole.size, result.untrimmed)
        return Prompt(
            chat=whole.chat.with_fields(messages=result.messages),
            size=self.sizer.size_of(result.tokens, "trimmed", "bound" if frame.rendered else "estimate"),
            untrimmed=whole.size.tokens if whole.size.method == "rendered" else result.untrimmed,
            cuts=tuple(result.cuts),
            settled=result.settled,
            notices=self._notices(result.cuts),
            measured_costs=frame.costs if frame.rendered else None,
        )

    def _notices(self, cuts: list[Cut]) -> tuple[str, ...]:
        """Tell the user once that their words were cut. That notice comes back in later histories, in a reply."""
        if not any(cut.instruction for cut in cuts):
            return ()
        if any(WORDS_CUT in reply.text for step in self.request.history.steps for reply in step.replies):
            return ()
        way_out = "Repeat what still matters, or start a new chat"
        return (f"{WORDS_CUT}, to fit the model's window of {self.budget.window:,} tokens. {way_out}",)

    @property
    def _most_with_margin(self) -> int:
        return min(self.budget.ceiling, self.budget.prompt + int(self.budget.reserve * MARGIN_SHARE))

    def _is_over(self, size: PromptSize) -> bool:
        return size.without_margin > self.budget.prompt or size.tokens > self._most_with_margin

    def _needs_exact_size(self, size: PromptSize) -> bool:
        in_doubt = self._is_over(size) and size.tokens < WORTH_RENDERING * self.budget.window
        return in_doubt and size.method != "rendered"


def loads_in(chat: Chat) -> dict[str, int]:
    """Find the position of the first result that says of each tool that it is loaded."""
    results = [(at, message) for at, message in enumerate(chat.messages) if message.get("role") == "tool"]
    notes = [(at, text) for at, result in reversed(results) if IS_LOADED in (text := result.get("content", ""))]
    offered = {loaded_note(name): name for name in map(tool_name, chat.tools)}
    return {
        offered[line]: at for at, text in notes for line in text.splitlines(keepends=True) if at and line in offered
    }
