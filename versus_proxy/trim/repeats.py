"""Calls that were made again: which output a later one replaced, and which result only points at an earlier one."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from versus_proxy.chat import Call, call_arguments, marker, tool_name
from versus_proxy.trim import edits, wording
from versus_proxy.trim.draft import Draft
from versus_proxy.trim.groups import Entry, Kind, MessageGroup

# A later result that is less than this share of an earlier one's length, such as an error, doesn't replace it.
REPLACING_SHARE = 0.5
REPLACED = "output removed; a later call replaced it"

_SORTED_JSON = json.JSONEncoder(sort_keys=True, check_circular=False)


@dataclass(slots=True)
class _Shown:
    """The last real output of a call, and the result that holds it."""

    output: str
    holder: Entry


class Repeats:
    """Sees to it that a result which says "unchanged, see above" never points at something that was cut."""

    def __init__(self, draft: Draft, longest_output: int) -> None:
        self._draft = draft
        self._longest_output = longest_output
        self._shown: dict[Hashable, _Shown] = {}
        # Pointers to outputs that are still whole. They stay as they came until a cut is made anyway.
        self._pointers: dict[Hashable, Entry] = {}
        self._replaced: set[Entry] = set()

    def note(self, step: MessageGroup) -> None:
        if not step.calls:
            return
        # Of a result in several parts, the longest is the output.
        longest: dict[int, Entry] = {}
        for part in step.entries:
            if part.kind is Kind.OUTPUT and len(part.text) >= len(longest.get(id(part.call), part).text):
                longest[id(part.call)] = part
        for result in step.entries:
            if result.call and longest.get(id(result.call)) is result:
                self._note_result(result, _signature(result.call))

    def is_replaced(self, result: Entry) -> bool:
        return result in self._replaced

    def move_outputs_to_pointers(self) -> None:
        for signature, pointer in self._pointers.items():
            shown = self._shown[signature]
            self._draft.edit(shown.holder, "output", partial(edits.without_text, why=REPLACED))
            self._repeat_output(shown, pointer)
        self._pointers.clear()

    def _note_result(self, result: Entry, signature: Hashable) -> None:
        earlier = self._shown.get(signature)
        output = wording.unwrap(result.text).words if earlier else result.text
        if earlier and _points_at(earlier.output, output):
            if earlier.holder.losses:
                self._repeat_output(earlier, result)
            else:
                self._pointers[signature] = result
            return
        if earlier and len(output) >= len(earlier.output) * REPLACING_SHARE:
            self._replaced.add(earlier.holder)
        self._pointers.pop(signature, None)
        self._shown[signature] = _Shown(result.text, result)

    def _repeat_output(self, shown: _Shown, pointer: Entry) -> None:
        shown.output = edits.head_and_tail(shown.output, self._longest_output, self._draft.costs, is_output=True)
        self._draft.rewrite(pointer, f"{pointer.text}\n{marker('the earlier output follows')}\n{shown.output}")
        self._replaced.add(shown.holder)
        shown.holder = pointer


def _points_at(earlier: str, output: str) -> bool:
    """A short file may itself hold such words, and is then simply shown again."""
    if not wording.points_to_earlier_output(output):
        return False
    return len(output) < len(earlier) * REPLACING_SHARE or not wording.points_to_earlier_output(earlier)


def _signature(call: Call) -> Hashable:
    """Equal for calls that are the same. Texts may be long, so they aren't copied into it."""
    arguments: list[Hashable] = []
    for name, value in call_arguments(call).items():
        if isinstance(value, str):
            arguments.append((name, value))
        else:
            arguments.append(_SORTED_JSON.encode([name, value]))
    return tool_name(call), frozenset(arguments)
