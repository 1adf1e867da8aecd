"""Shorter forms of tools, and which tool gets which."""

import heapq
import re
from collections import deque
from collections.abc import Callable, Collection
from enum import IntEnum

from versus_proxy.chat import Json, Tool, marker, tool_name
from versus_proxy.guard.tools.shown import each_schema, opening, server_of_each

LONGEST_SENTENCE = 160
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?](?=\s)|[。\n]")
_STRUCTURE = ("type", "enum", "required", "$ref", "items", "anyOf", "properties", "$defs")

NOTE = marker("some tools are shown in short form. Call one anyway; you will be told of a missing argument")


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
        """As near to `target` as can be. Tools that are `used` are shortened last."""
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
        """One step at a time, always in the server that costs most by then. Returns the excess that is left."""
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
    """One note for all, since each would cost more than a short tool does."""
    first = next((at for at, form in enumerate(chosen) if form != Form.WHOLE), None)
    if first is not None:
        function = tools[first]["function"].copy()
        function["description"] = f"{function['description']} {NOTE}".lstrip()
        tools[first] = {**tools[first], "function": function}
    return tools


def _first_sentence(description: str) -> str:
    text = description.strip()
    end = _SENTENCE_END.search(text, 0, LONGEST_SENTENCE)
    return text[: end.end()].rstrip() if end else opening(text, LONGEST_SENTENCE)


def _without_prose(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key in _STRUCTURE}
