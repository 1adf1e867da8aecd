"""Shows tools in shorter forms when they and the system prompt crowd the window.

The forms follow from the tools, the system prompt and the budget. They are the same from a conversation's first turn
on, since any change of the tools costs the server's whole cache.
"""

import asyncio
import heapq
import re
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import IntEnum

from versus_proxy.chat import Json, Message, Tool, marker, tool_name
from versus_proxy.chat.messages import leading_system
from versus_proxy.guard.sizing import Frame
from versus_proxy.guard.tools import each_schema, everyday_tools, server_of_each, start_of
from versus_proxy.guard.trimming import Prompt, Trimmer, loads_in
from versus_proxy.tokens.costs import as_go_json

LONGEST_SENTENCE = 160
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?](?=\s)|[。\n]")
_STRUCTURE = ("type", "enum", "required", "$ref", "items", "anyOf", "properties", "$defs")

NOTE = marker("some tools are shown in short form. Call one anyway; you will be told of a missing argument")

# Of the budget, the share for the system prompt and the tools together.
FIXED_SHARE = 0.5
# Rarely used tools are made brief from this share on, unless that leaves ample room.
EARLY_SHARE = 1 / 3
AMPLE_ROOM = 28000
# Fewer tokens of tools than this stay whole until the chat overflows, since they are cheap to read again.
FEW_TOOLS = 2000
# Tools that take less of it than this are worth more than the room that they would give.
SMALLEST_TOOLS_SHARE = 0.1
# A template's cost for a tool is only roughly ours, so the first aim may miss.
AIMS = 4
AIM_LOWER = 0.98
# Tools that end further below the target than this were not shortened for its sake.
NEAR_THE_TARGET = 0.95


class ToolForm(IntEnum):
    WHOLE = 0
    # One sentence about the tool, and none about its arguments.
    BRIEF = 1
    REQUIRED_ARGUMENTS = 2
    NO_ARGUMENTS = 3
    NAME_ONLY = 4


class ShortTools:
    """Shortens a list of tools to a given cost. Every name stays, in its place."""

    def __init__(self, tools: list[Tool], cost: Callable[[Tool], int], everyday: Collection[str]) -> None:
        self._everyday = everyday
        self._forms = [[in_form(tool, form) for form in ToolForm] for tool in tools]
        self._costs = [[cost(form) for form in forms] for forms in self._forms]
        self._names = [tool_name(tool) for tool in tools]
        self._servers = server_of_each(self._names)
        self.whole_cost = sum(costs[ToolForm.WHOLE] for costs in self._costs)

    def within(self, wish: int, target: int) -> list[Tool]:
        """Make rare tools brief until all cost `wish` tokens, and then shorten any until they cost `target`."""
        chosen = [ToolForm.WHOLE] * len(self._names)
        rare = [at for at, name in enumerate(self._names) if name not in self._everyday]
        everyday = [at for at, name in enumerate(self._names) if name in self._everyday]
        excess = self._shorten(chosen, rare, ToolForm.BRIEF, self.whole_cost - wish) + wish - target
        # A tool with no description is hard to choose, so that comes after all else.
        for shortest in (ToolForm.NO_ARGUMENTS, ToolForm.NAME_ONLY):
            for places in (rare, everyday):
                excess = self._shorten(chosen, places, shortest, excess)
        tools = [forms[form] for forms, form in zip(self._forms, chosen, strict=True)]
        return _with_note(tools, chosen)

    def _shorten(self, chosen: list[ToolForm], places: list[int], shortest: ToolForm, excess: int) -> int:
        """Shorten one tool at a time, in whichever MCP server costs most by then. Return the excess that is left."""
        steps: dict[str, deque[int]] = {}
        costs: dict[str, int] = {}
        for at in sorted(places, key=lambda at: -self._costs[at][chosen[at]]):
            server = self._servers[self._names[at]]
            steps.setdefault(server, deque()).append(at)
            costs[server] = costs.get(server, 0) + self._costs[at][chosen[at]]
        largest = [(-cost, server) for server, cost in costs.items()]
        heapq.heapify(largest)

        while excess > 0 and largest:
            negative_cost, server = heapq.heappop(largest)
            at = steps[server].popleft()
            saved = 0
            if chosen[at] < shortest:
                saved = self._costs[at][chosen[at]] - self._costs[at][chosen[at] + 1]
                chosen[at] = ToolForm(chosen[at] + 1)
                # Its next step waits until the server's other tools have taken this one.
                steps[server].append(at)
            excess -= saved
            if steps[server]:
                heapq.heappush(largest, (negative_cost + saved, server))
        return excess


def in_form(tool: Tool, form: ToolForm) -> Tool:
    if form == ToolForm.WHOLE:
        return tool
    function = tool["function"]
    description = _first_sentence(function.get("description") or "") if form < ToolForm.NAME_ONLY else ""
    parameters = each_schema(function.get("parameters") or {}, _without_prose)
    required = parameters.get("required") or []
    properties = parameters.get("properties") or {}
    if form == ToolForm.REQUIRED_ARGUMENTS:
        parameters["properties"] = {name: schema for name, schema in properties.items() if name in required}
    elif form >= ToolForm.NO_ARGUMENTS:
        parameters = {"type": "object", "properties": {}}
    return {**tool, "function": {"name": tool_name(tool), "description": description, "parameters": parameters}}


def _with_note(tools: list[Tool], chosen: list[ToolForm]) -> list[Tool]:
    """Tell the model once that tools are shortened. A note in each would cost more than a short tool does."""
    first = next((at for at, form in enumerate(chosen) if form != ToolForm.WHOLE), None)
    if first is not None:
        function = tools[first]["function"].copy()
        function["description"] = f"{function['description']} {NOTE}".lstrip()
        tools[first] = {**tools[first], "function": function}
    return tools


def _first_sentence(description: str) -> str:
    text = description.strip()
    end = _SENTENCE_END.search(text, 0, LONGEST_SENTENCE)
    return text[: end.end()].rstrip() if end else start_of(text, LONGEST_SENTENCE)


def _without_prose(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key in _STRUCTURE}


@dataclass(frozen=True, slots=True)
class Abridged:
    tools: list[Tool]
    names: tuple[str, ...]
    # The size of the prompt's frame with these tools.
    frame: int


class Abridger:
    """Fits one request with shorter tools, and trims its history beside them."""

    def __init__(self, trimmer: Trimmer, whole: Prompt, frame: Frame, wish: int, target: int) -> None:
        """`wish` and `target` are sizes of the frame, as for `ShortTools.within`."""
        self._trimmer = trimmer
        self._whole = whole
        self._frame = frame
        self._wish = wish
        self._target = target

    @classmethod
    async def if_needed(cls, trimmer: Trimmer, whole: Prompt, *, early: bool) -> "Abridger | None":
        """With `early`, also for a chat that still fits."""
        chat, sizer, budget = whole.chat, trimmer.sizer, trimmer.budget.prompt
        wished = min(budget * FIXED_SHARE, max(budget * EARLY_SHARE, budget - AMPLE_ROOM))
        # A learned margin alone mustn't change the tools, or two proxies would send different ones.
        fits = whole.size.without_margin <= budget and whole.size.tokens <= trimmer.budget.ceiling
        if not chat.tools or (fits and not (early and whole.size.tokens > wished)):
            return None
        opening = chat.messages[: leading_system(chat.messages)]
        are_few = await asyncio.to_thread(lambda: sizer.costs.text(as_go_json(chat.tools)) < FEW_TOOLS)
        at_most = await asyncio.to_thread(lambda: sizer.cautious_frame(chat) + sizer.costs.history(opening))
        if fits and (are_few or at_most <= wished):
            return None
        frame = await sizer.frame(chat)
        system = await _cost(frame, opening)
        at_least = min(budget * SMALLEST_TOOLS_SHARE, (budget - system) * FIXED_SHARE)
        target = int(max(budget * FIXED_SHARE - system, at_least))
        wish = target if are_few else int(max(wished - system, at_least))
        return cls(trimmer, whole, frame, wish, target) if frame.tokens > wish else None

    async def fit(self) -> Prompt:
        tools = await self._shortened()
        is_over = self._whole.size.tokens > self._trimmer.budget.prompt
        if tools.frame >= self._frame.tokens:
            return await self._trimmer.fit(self._whole) if is_over else self._whole
        history = await _cost(self._frame, self._whole.chat.messages)
        size = self._trimmer.sizer.size_of(
            tools.frame + history, "trimmed", "bound" if self._frame.rendered else "estimate"
        )
        prompt = Prompt(self._whole.chat.with_fields(tools=tools.tools), size, size.tokens)
        if size.tokens > self._trimmer.budget.prompt:
            prompt = await self._trimmer.fit(prompt, abridged_to=self._aim_met_by(tools.frame))
        return replace(prompt, untrimmed=self._frame.tokens + history, abridged=tools.names)

    def _aim_met_by(self, frame: int) -> int | None:
        """The history is cut beside that aim, so that loading a tool, which shortens others, can't move a cut."""
        if frame <= self._wish:
            return self._wish
        return self._target if frame >= self._target * NEAR_THE_TARGET else None

    async def _shortened(self) -> Abridged:
        """Shorten the tools until the frame is down to the target, or as near as it can be."""
        chat = self._whole.chat
        short = await asyncio.to_thread(self._short_tools)
        scale = short.whole_cost / self._frame.tokens
        aim = self._target * scale
        for _ in range(AIMS):
            tools = await asyncio.to_thread(short.within, int(min(aim, self._wish * scale)), int(aim))
            frame = (await self._trimmer.sizer.frame(chat.with_fields(tools=tools))).tokens
            if frame <= self._target:
                break
            aim = aim * AIM_LOWER - (frame - self._target)
        pairs = zip(tools, chat.tools, strict=True)
        return Abridged(tools, tuple(tool_name(short) for short, whole in pairs if short != whole), frame)

    def _short_tools(self) -> ShortTools:
        chat, costs = self._whole.chat, self._frame.costs
        # A deferred tool was loaded in order to be called.
        everyday = {*everyday_tools(chat.tools, self._trimmer.policy), *loads_in(chat)}
        return ShortTools(chat.tools, lambda tool: costs.text(as_go_json(tool)), everyday)


async def _cost(frame: Frame, messages: list[Message]) -> int:
    return await asyncio.to_thread(frame.costs.history, messages)
