"""Finds a change to a file whose text the trim took out of the prompt.

Clients make a model read a file before it rewrites it. They can't know that the model no longer sees that read.
"""

import re
from functools import cached_property
from typing import NamedTuple

from versus_proxy.chat import Message, call_arguments, marker
from versus_proxy.chat.messages import strings_in, with_content
from versus_proxy.guard.decisions import Fitted
from versus_proxy.history.files import Effect, base_name, is_same_file
from versus_proxy.history.steps import Action, Step
from versus_proxy.history.wordings import says_unchanged, sounds_like_a_failure
from versus_proxy.turn.faults import Fault

_READING_TOOL = re.compile(r"read|view|open|get_?file", re.IGNORECASE)
_PRINTS_ALL = re.compile(r"(?:^|[;&\n])\s*(?:cat|nl|Get-Content)\s[^|;&\n]*(?:$|[;&\n])")
_PIPED_AWAY = re.compile(r"(?<!\|)\|(?!\||\s*(?:sed|head|tail|nl)\s)")
_LINES_FOR_SED = re.compile(r"(\d{1,9}),(\d{1,9})p")
_FIRST_LINE = re.compile(r"offset|start", re.IGNORECASE)
_NOT_REPEATED = marker("not repeated here")


class _Sighting(NamedTuple):
    """A call that read or edited a file."""

    step: Step
    action: Action


class FilesInView:
    """Knows what one prompt still shows of the files that its history read or edited."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._history = fitted.request.history

    def blind_change(self, effect: Effect) -> Fault | None:
        if not self._fitted.cuts or not (effect.replaced or effect.old_text):
            return None
        # Line by line, since clients number the lines of a file.
        if not effect.replaced and all(line.strip() in self._history_text for line in effect.old_text.splitlines()):
            return None
        unseen: list[_Sighting] = []
        for path in effect.replaced or effect.edited:
            sightings = _since_last_whole(path, self._by_file.get(base_name(path), []))
            if not all(text.strip() in self._prompt_text for one in sightings for text in _evidence(one.action)):
                unseen += sightings
        if not unseen:
            return None
        return Fault("blind_overwrite" if effect.replaced else "blind_edit", unseen=_steps_again(unseen))

    @cached_property
    def _prompt_text(self) -> str:
        return _all_text(self._fitted.chat.messages)

    @cached_property
    def _history_text(self) -> str:
        return _all_text(self._history.messages)

    @cached_property
    def _by_file(self) -> dict[str, list[_Sighting]]:
        """The answered calls on each file, by its base name."""
        sightings: dict[str, list[_Sighting]] = {}
        for step in self._history.steps:
            for action in step.actions:
                paths = action.effect.shown + action.effect.edited + action.effect.removed if action.results else ()
                for name in set(map(base_name, paths)):
                    sightings.setdefault(name, []).append(_Sighting(step, action))
        return sightings


def _since_last_whole(path: str, answered: list[_Sighting]) -> list[_Sighting]:
    """Find the calls since the model last had all of the file. Empty if its text was never in the history."""
    sightings: list[_Sighting] = []
    had_text = False
    for step, action in reversed(answered):
        effect = action.effect
        # A read that may have failed still counts, but settles nothing: a log can start like an error.
        is_sure = not action.outcome.failed and not sounds_like_a_failure(action.outcome.output)
        if is_sure and _names(path, effect.removed) and not _names(path, effect.replaced):
            break
        if _names(path, effect.edited):
            is_whole = _names(path, effect.replaced)
            # A command that fails may have written its files first.
            if not is_sure and not effect.command:
                continue
        elif _names(path, effect.shown) and _is_read(action):
            is_whole = _shows_all(action)
        else:
            continue
        sightings.append(_Sighting(step, action))
        had_text = had_text or is_whole or not effect.edited
        if is_whole and is_sure:
            break
    return sightings[::-1] if had_text else []


def _names(path: str, paths: tuple[str, ...]) -> bool:
    return any(is_same_file(path, other) for other in paths)


def _evidence(action: Action) -> list[str]:
    """List the texts that must all be in the prompt for this call to be in view."""
    return list(strings_in(action.arguments)) if action.effect.edited else [entry.output for entry in action.results]


def _steps_again(sightings: list[_Sighting]) -> tuple[Message, ...]:
    """Repeat the steps for a correction: the model's messages as it wrote them, and the file in a result."""
    needed = {entry for sighting in sightings for entry in sighting.action.results}
    messages = []
    for step in sorted({sighting.step for sighting in sightings}, key=lambda step: step.replies[0].position):
        messages += [reply.message for reply in step.replies]
        for entry in step.entries:
            if entry in needed:
                messages.append(entry.message)
            elif entry.role == "tool":
                messages.append(with_content(entry.message, _NOT_REPEATED))
                messages[-1].pop("images", None)
    return tuple(messages)


def _is_read(action: Action) -> bool:
    """True if the result holds the file's text. A search or a listing only names the file."""
    if (action.outcome.failed and action.effect.only_looks) or says_unchanged(action.result):
        return False
    if action.effect.command:
        return not _PIPED_AWAY.search(action.effect.command)
    return bool(_READING_TOOL.search(action.tool)) or action.arguments.get("command") == "view"


def _shows_all(read: Action) -> bool:
    """True if a read shows the whole file: it starts at the top, and the file ends before its range does."""
    if any(isinstance(value, list) for value in read.arguments.values()) and not read.effect.command:
        return False
    numbers = {name: value for name, value in read.arguments.items() if type(value) is int}
    if lines := _LINES_FOR_SED.search(read.effect.command):
        numbers = {"start": int(lines[1]), "end": int(lines[2])}
    elif read.effect.command:
        return bool(_PRINTS_ALL.search(read.effect.command))
    length = read.outcome.output.count("\n") + 1
    return all(value <= 1 if _FIRST_LINE.search(name) else value > length for name, value in numbers.items())


def _all_text(messages: list[Message]) -> str:
    texts = [message.get("content", "") for message in messages]
    for message in messages:
        for call in message.get("tool_calls", ()):
            texts += strings_in(call_arguments(call))
    return "\n".join(texts)
