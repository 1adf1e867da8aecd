"""Making room in a chat whose system prompt and tools take most of the budget."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import takewhile

from versus_proxy.chat import Message, Tool, tool_name
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.sizing.sizer import Frame
from versus_proxy.guard.sizing.template import SEAM
from versus_proxy.guard.tools.short_tools import ShortTools
from versus_proxy.guard.trimming import trimmed
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import as_go_json

# Of the budget, the share for the system prompt and the tools together.
FIXED_SHARE = 0.5
# Tools that take less of it than this are worth more than the room that they would give.
SMALLEST_TOOLS_SHARE = 0.1
# A template's cost for a tool is only roughly ours, so the first aim may miss.
AIMS = 4
AIM_LOWER = 0.98


@dataclass(frozen=True, slots=True)
class Abridged:
    tools: list[Tool]
    names: tuple[str, ...]
    # The size of the prompt's frame with these tools.
    frame: int


class Abridger:
    """Fits one chat with shorter tools, and trims its history beside them."""

    def __init__(self, whole: Fitted, frame: Frame, short: ShortTools, target: int) -> None:
        self._whole = whole
        self._frame = frame
        self._short = short
        self._target = target

    @classmethod
    async def if_needed(cls, whole: Fitted) -> "Abridger | None":
        chat = whole.chat
        # A learned margin alone mustn't change the tools, or two proxies would send different ones.
        fits_by_our_count = (
            whole.size.without_margin <= whole.budget.prompt and whole.size.tokens <= whole.budget.ceiling
        )
        if not chat.tools or fits_by_our_count:
            return None
        frame = await whole.sizer.frame(chat)
        system = await _cost(frame, takewhile(lambda message: message.get("role") == "system", chat.messages))
        budget = whole.budget.prompt
        at_least = min(budget * SMALLEST_TOOLS_SHARE, (budget - system) * FIXED_SHARE)
        target = int(max(budget * FIXED_SHARE - system, at_least))
        if frame.tokens <= target:
            return None
        short = await asyncio.to_thread(ShortTools, chat.tools, lambda tool: frame.costs.text(as_go_json(tool)))
        return cls(whole, frame, short, target)

    async def fit(self, policy: Policy) -> Fitted:
        # The history is cut beside tools that are chosen without it, so that using a tool can't move a cut.
        lean = await self._within(self._target)
        if lean.frame >= self._frame.tokens:
            return await trimmed(self._whole, policy)
        fitted = await self._with_tools(lean)
        untrimmed = fitted.size.without_margin + self._frame.tokens - lean.frame
        if fitted.size.tokens > fitted.budget.prompt:
            fitted = await trimmed(fitted, policy, abridged_to=self._target)
        fitted = replace(fitted, untrimmed=untrimmed)

        used = await asyncio.to_thread(self._used_tools, fitted.settled)
        if used.isdisjoint(lean.names):
            return fitted
        suited = await self._within(lean.frame - SEAM, used)
        if suited.frame > lean.frame - SEAM:
            return fitted
        size = replace(fitted.size, label="bound") if fitted.size.label == "exact" else fitted.size
        return replace(fitted, chat=fitted.chat.with_fields(tools=suited.tools), size=size, abridged=suited.names)

    async def _within(self, target: int, used: Collection[str] = ()) -> Abridged:
        """Tools that bring the frame down to `target`, or as near as they can."""
        chat = self._whole.chat
        aim = self._short.whole_cost * target / self._frame.tokens
        for _ in range(AIMS):
            tools = await asyncio.to_thread(self._short.within, int(aim), used)
            frame = (await self._whole.sizer.frame(chat.with_fields(tools=tools))).tokens
            if frame <= target:
                break
            aim = aim * AIM_LOWER - (frame - target)
        pairs = zip(tools, chat.tools, strict=True)
        return Abridged(tools, tuple(tool_name(short) for short, whole in pairs if short != whole), frame)

    async def _with_tools(self, abridged: Abridged) -> Fitted:
        whole = self._whole
        tokens = abridged.frame + await _cost(self._frame, whole.chat.messages)
        size = whole.sizer.corrected(tokens, "trimmed", "bound" if self._frame.rendered else "estimate")
        return replace(whole, chat=whole.chat.with_fields(tools=abridged.tools), size=size, abridged=abridged.names)

    def _used_tools(self, settled: int) -> set[str]:
        """The tools that had been called when the prompt last changed anyway: at a cut, or when it first overflowed.

        Later calls don't count yet, because each change of the tools costs Ollama's whole cache.
        """
        called: set[str] = set()
        size = self._frame.tokens
        for position, message in enumerate(self._whole.chat.messages):
            has_overflowed = size > self._whole.budget.prompt
            if position >= settled and has_overflowed and message.get("role") == "assistant":
                break
            size += self._frame.costs.message(message)
            called.update(map(tool_name, message.get("tool_calls", ())))
        return called


async def _cost(frame: Frame, messages: Iterable[Message]) -> int:
    return await asyncio.to_thread(lambda: frame.costs.history(list(messages)))
