"""Finds a change to a file whose text the trim took out of the prompt.

Clients make a model read a file before it rewrites it. They can't know that the model no longer sees that read.
"""

import re
from dataclasses import dataclass

from versus_proxy.chat import Message, call_arguments, to_json
from versus_proxy.chat.messages import strings_in
from versus_proxy.guard.decisions import Fitted
from versus_proxy.history.files import Effect, is_same_file
from versus_proxy.history.sentences import says_unchanged
from versus_proxy.history.steps import Action, read_steps
from versus_proxy.turn.faults import NOTHING_MORE, Fault

_READING_TOOL = re.compile(r"read|view|open", re.IGNORECASE)
_PRINTS = re.compile(r"(?:^|[;&\n])\s*(?:cat|nl|sed|head|tail|Get-Content)\s")
_PRINTS_ALL = re.compile(r"(?:^|[;&\n])\s*(?:cat|nl|Get-Content)\s[^|;&\n]*(?:$|[;&\n])")
_PIPED_AWAY = re.compile(r"\|(?!\s*(?:sed|head|tail|nl)\s)")
_REMOVES = re.compile(r"(?:^|[;&] ?|git )(?:rm|mv) |^\*\*\* (?:Delete File|Move to)|^(?:delete|move|remove)", re.M)
_LINES_FOR_SED = re.compile(r"(\d{1,9}),(\d{1,9})p")
_FIRST_LINE = re.compile(r"offset|start", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class _Sighting:
    """One step's part in what is known of a file."""

    heading: str
    text: str
    # It is in view if all of these are in the prompt.
    evidence: tuple[str, ...]
    is_whole: bool


def blind_change(effect: Effect, fitted: Fitted) -> Fault | None:
    if not fitted.cuts or not (effect.replaced or effect.old_text):
        return None
    history = fitted.asked.clients_messages
    if not effect.replaced and _has_lines_of(effect.old_text, history):
        return None
    actions = [action for step in read_steps(history) for action in step.actions]
    prompt = _all_text(fitted.chat.messages)
    unseen = ""
    for path in effect.replaced or effect.changed:
        sightings = _since_last_whole(path, actions)
        if not all(text.strip() in prompt for sighting in sightings for text in sighting.evidence):
            unseen += "".join(f"\n\n{sighting.heading}\n{sighting.text}" for sighting in sightings)
    # After a correction, all of it is in the prompt.
    if not unseen or unseen in prompt:
        return None
    if effect.replaced:
        return Fault("blind_overwrite", unseen=unseen)
    return Fault("blind_edit", unseen=unseen, fallback=NOTHING_MORE)


def _since_last_whole(path: str, actions: list[Action]) -> list[_Sighting]:
    """Empty if the file's text was never in the history."""
    sightings: list[_Sighting] = []
    had_text = False
    for action in reversed(actions):
        if _removes(path, action):
            break
        if sighting := _sighting(path, action):
            sightings.insert(0, sighting)
            had_text = had_text or sighting.is_whole or not action.effect.changed
            if sighting.is_whole:
                break
    return sightings if had_text else []


def _removes(path: str, action: Action) -> bool:
    effect = action.effect
    if action.outcome.failed or effect.replaced or not any(is_same_file(path, other) for other in effect.changed):
        return False
    return bool(_REMOVES.search(effect.command or f"{action.tool}\n{action.arguments.get('input', '')}"))


def _sighting(path: str, action: Action) -> _Sighting | None:
    effect = action.effect
    is_changed = any(is_same_file(path, other) for other in effect.changed)
    if not (is_changed or any(is_same_file(path, other) for other in effect.shown)):
        return None
    if not action.results or action.outcome.refused:
        return None
    if is_changed:
        is_whole = any(is_same_file(path, other) for other in effect.replaced)
        written = tuple(strings_in(action.arguments))
        if is_whole and effect.new_text and len(effect.changed) == 1:
            return _Sighting(f"You wrote {path}:", effect.new_text, written, is_whole)
        call = effect.command or to_json(action.arguments).decode()
        return _Sighting(f"You changed {path} with:", call, written, is_whole)
    if action.outcome.failed or says_unchanged(action.result) or not _is_read(action):
        return None
    results = tuple(entry.output for entry in action.results)
    return _Sighting(f"You read {path}:", action.outcome.output, results, _shows_all(action))


def _is_read(action: Action) -> bool:
    """As against a search or a listing, which only names the file."""
    if action.effect.command:
        return bool(_PRINTS.search(action.effect.command)) and not _PIPED_AWAY.search(action.effect.command)
    return bool(_READING_TOOL.search(action.tool)) or action.arguments.get("command") == "view"


def _shows_all(read: Action) -> bool:
    """A range does if it starts at the top, and the file ends before the range does."""
    if any(isinstance(value, list) for value in read.arguments.values()) and not read.effect.command:
        return False
    numbers = {name: value for name, value in read.arguments.items() if type(value) is int}
    if lines := _LINES_FOR_SED.search(read.effect.command):
        numbers = {"start": int(lines[1]), "end": int(lines[2])}
    elif read.effect.command:
        return bool(_PRINTS_ALL.search(read.effect.command))
    length = read.outcome.output.count("\n") + 1
    return all(value <= 1 if _FIRST_LINE.search(name) else value > length for name, value in numbers.items())


def _has_lines_of(text: str, messages: list[Message]) -> bool:
    """Line by line, since clients number the lines of a file."""
    known = _all_text(messages)
    return all(line.strip() in known for line in text.splitlines())


def _all_text(messages: list[Message]) -> str:
    texts = [message.get("content", "") for message in messages]
    for message in messages:
        for call in message.get("tool_calls", ()):
            texts += strings_in(call_arguments(call))
    return "\n".join(texts)
