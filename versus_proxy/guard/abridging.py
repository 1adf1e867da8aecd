"""Shows tools in shorter forms when they and the system prompt take most of the budget."""

import asyncio
import heapq
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import takewhile

from versus_proxy.chat import Json, Message, Tool, marker, tool_name
from versus_proxy.guard.sizing import Frame
from versus_proxy.guard.template import SEAM
from versus_proxy.guard.tools import each_schema, server_of_each, start_of
from versus_proxy.guard.trimming import Prompt, Trimmer
from versus_proxy.tokens.costs import as_go_json

LONGEST_SENTENCE = 160
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?](?=\s)|[。\n]")
_STRUCTURE = ("type", "enum", "required", "$ref", "items", "anyOf", "properties", "$defs")

NOTE = marker("some tools are shown in short form. Call one anyway; you will be told of a missing argument")

# Of the budget, the share for the system prompt and the tools together.
FIXED_SHARE = 0.5
# Tools that take less of it than this are worth more than the room that they would give.
SMALLEST_TOOLS_SHARE = 0.1
# A template's cost for a tool is only roughly ours, so the first aim may miss.
AIMS = 4
AIM_LOWER = 0.98


class Form(IntEnum):
    WHOLE = 0
    # One sentence about the tool, and none about its arguments.
    BRIEF = 1
    REQUIRED_ARGUMENTS = 2
    NO_ARGUMENTS = 3
    NAME_ONLY = 4


class ShortTools:
    """Shortens a list of tools to a given cost. Every name stays, in its place."""

    def __init__(self, tools: list[Tool], cost: Callable[[Tool], int]) -> None:
        self._forms = [[in_form(tool, form) for form in Form] for tool in tools]
        self._costs = [[cost(form) for form in forms] for forms in self._forms]
        self._names = [tool_name(tool) for tool in tools]
        self._servers = server_of_each(self._names)
        self.whole_cost = sum(costs[Form.WHOLE] for costs in self._costs)

    def within(self, target: int, used: Collection[str]) -> list[Tool]:
        """Shorten the tools to `target` tokens, or as near as can be. The `used` tools are shortened last."""
        chosen = [Form.WHOLE] * len(self._names)
        unused = [at for at, name in enumerate(self._names) if name not in used]
        in_use = [at for at, name in enumerate(self._names) if name in used]
        excess = self.whole_cost - target
        # A tool with no description is hard to choose, so that comes after all else.
        for shortest in (Form.NO_ARGUMENTS, Form.NAME_ONLY):
            for places in (unused, in_use):
                excess = self._shorten(chosen, places, shortest, excess)
        tools = [forms[form] for forms, form in zip(self._forms, chosen, strict=True)]
        return _with_note(tools, chosen)

    def _shorten(self, chosen: list[Form], places: list[int], shortest: Form, excess: int) -> int:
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
                chosen[at] = Form(chosen[at] + 1)
                # Its next step waits until the server's other tools have taken this one.
                steps[server].append(at)
            excess -= saved
            if steps[server]:
                heapq.heappush(largest, (negative_cost + saved, server))
        return excess


def in_form(tool: Tool, form: Form) -> Tool:
    if form == Form.WHOLE:
        return tool
    function = tool["function"]
    description = _first_sentence(function.get("description") or "") if form < Form.NAME_ONLY else ""
    parameters = each_schema(function.get("parameters") or {}, _without_prose)
    required = parameters.get("required") or []
    properties = parameters.get("properties") or {}
    if form == Form.REQUIRED_ARGUMENTS:
        parameters["properties"] = {name: schema for name, schema in properties.items() if name in required}
    elif form >= Form.NO_ARGUMENTS:
        parameters = {"type": "object", "properties": {}}
    return {**tool, "function": {"name": tool_name(tool), "description": description, "parameters": parameters}}


def _with_note(tools: list[Tool], chosen: list[Form]) -> list[Tool]:
    """Tell the model once that tools are shortened. A note in each would cost more than a short tool does."""
    first = next((at for at, form in enumerate(chosen) if form != Form.WHOLE), None)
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

    def __init__(self, trimmer: Trimmer, whole: Prompt, frame: Frame, short: ShortTools, target: int) -> None:
        self._trimmer = trimmer
        self._whole = whole
        self._frame = frame
        self._short = short
        self._target = target

    @classmethod
    async def if_needed(cls, trimmer: Trimmer, whole: Prompt) -> "Abridger | None":
        chat, budget = whole.chat, trimmer.budget.prompt
        # A learned margin alone mustn't change the tools, or two proxies would send different ones.
        fits_by_our_count = whole.size.without_margin <= budget and whole.size.tokens <= trimmer.budget.ceiling
        if not chat.tools or fits_by_our_count:
            return None
        frame = await trimmer.sizer.frame(chat)
        system = await _cost(frame, takewhile(lambda message: message.get("role") == "system", chat.messages))
        at_least = min(budget * SMALLEST_TOOLS_SHARE, (budget - system) * FIXED_SHARE)
        target = int(max(budget * FIXED_SHARE - system, at_least))
        if frame.tokens <= target:
            return None
        short = await asyncio.to_thread(ShortTools, chat.tools, lambda tool: frame.costs.text(as_go_json(tool)))
        return cls(trimmer, whole, frame, short, target)

    async def fit(self) -> Prompt:
        # The history is cut beside tools that are chosen without it, so that using a tool can't move a cut.
        tools = await self._within(self._target)
        if tools.frame >= self._frame.tokens:
            return await self._trimmer.fit(self._whole)
        history = await _cost(self._frame, self._whole.chat.messages)
        size = self._trimmer.sizer.size_of(
            tools.frame + history, "trimmed", "bound" if self._frame.rendered else "estimate"
        )
        prompt = Prompt(self._whole.chat.with_fields(tools=tools.tools), size, size.tokens)
        if size.tokens > self._trimmer.budget.prompt:
            prompt = await self._trimmer.fit(prompt, abridged_to=self._target)

        size = prompt.size
        used = await asyncio.to_thread(self._used_tools, prompt.settled)
        if not used.isdisjoint(tools.names):
            sparing_used = await self._within(tools.frame - SEAM, used)
            if sparing_used.frame <= tools.frame - SEAM:
                tools, size = sparing_used, size.plus(0)
        chat = prompt.chat.with_fields(tools=tools.tools)
        return replace(prompt, chat=chat, size=size, untrimmed=self._frame.tokens + history, abridged=tools.names)

    async def _within(self, target: int, used: Collection[str] = ()) -> Abridged:
        """Shorten the tools until the frame is down to `target`, or as near as it can be."""
        chat = self._whole.chat
        aim = self._short.whole_cost * target / self._frame.tokens
        for _ in range(AIMS):
            tools = await asyncio.to_thread(self._short.within, int(aim), used)
            frame = (await self._trimmer.sizer.frame(chat.with_fields(tools=tools))).tokens
            if frame <= target:
                break
            aim = aim * AIM_LOWER - (frame - target)
        pairs = zip(tools, chat.tools, strict=True)
        return Abridged(tools, tuple(tool_name(short) for short, whole in pairs if short != whole), frame)

    def _used_tools(self, settled: int) -> set[str]:
        """Name the tools that had been called by the last cut, or when the history first overflowed.

        Later calls don't count yet, because each change of the tools costs Ollama's whole cache.
        """
        called: set[str] = set()
        size = self._frame.tokens
        for position, message in enumerate(self._whole.chat.messages):
            has_overflowed = size > self._trimmer.budget.prompt
            if position >= settled and has_overflowed and message.get("role") == "assistant":
                break
            size += self._frame.costs.message(message)
            called.update(map(tool_name, message.get("tool_calls", ())))
        return called


async def _cost(frame: Frame, messages: Iterable[Message]) -> int:
    return await asyncio.to_thread(lambda: frame.costs.history(list(messages)))
