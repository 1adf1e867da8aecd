"""Making room in a chat whose system prompt and tools take most of the budget."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile

from versus_proxy.chat import Chat, Message, Tool, tool_name
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.short_tools import ShortTools
from versus_proxy.guard.sizer import PromptSizer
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
    """Finds shorter tools for one chat. The result depends on the tools, the system prompt and the budget alone."""

    def __init__(self, chat: Chat, sizer: PromptSizer, short: ShortTools, frame: int, target: int) -> None:
        self.whole_frame = frame
        self.target = target
        self._chat = chat
        self._sizer = sizer
        self._short = short

    @classmethod
    async def if_needed(cls, whole: Fitted) -> "Abridger | None":
        chat = whole.chat
        if not chat.tools:
            return None
        frame = await whole.sizer.frame(chat)
        opening = takewhile(lambda message: message.get("role") == "system", chat.messages)
        system = await asyncio.to_thread(sum, map(frame.costs.message, opening))
        budget = whole.budget.prompt
        at_least = min(budget * SMALLEST_TOOLS_SHARE, (budget - system) * FIXED_SHARE)
        target = int(max(budget * FIXED_SHARE - system, at_least))
        if frame.tokens <= target:
            return None
        short = await asyncio.to_thread(ShortTools, chat.tools, lambda tool: frame.costs.text(as_go_json(tool)))
        return cls(chat, whole.sizer, short, frame.tokens, target)

    async def within(self, target: int, used: Collection[str] = ()) -> Abridged:
        """Tools that bring the frame down to `target`, or as near as they can."""
        aim = self._short.whole_cost * target / self.whole_frame
        for _ in range(AIMS):
            tools = await asyncio.to_thread(self._short.within, int(aim), used)
            frame = (await self._sizer.frame(self._chat.with_fields(tools=tools))).tokens
            if frame <= target:
                break
            aim = aim * AIM_LOWER - (frame - target)
        pairs = zip(tools, self._chat.tools, strict=True)
        return Abridged(tools, tuple(tool_name(short) for short, whole in pairs if short != whole), frame)

    def used_tools(self, settled: int, budget: int) -> set[str]:
        """The tools that had been called when the prompt last changed anyway: at a cut, or when it first overflowed.

        Later calls don't count yet, because each change of the tools costs Ollama's whole cache.
        """
        called: set[str] = set()
        costs = self._sizer.costs
        size = self.whole_frame
        for position, message in enumerate(self._chat.messages):
            if position >= settled and size > budget and _starts_a_reply(message):
                break
            size += costs.message(message)
            called.update(map(tool_name, message.get("tool_calls", ())))
        return called


def _starts_a_reply(message: Message) -> bool:
    return message.get("role") == "assistant"
