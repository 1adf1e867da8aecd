"""Finds our own notes in what a model wrote. It has seen them in its prompt, and may take them for a form to follow."""

import re
from collections.abc import Iterable
from functools import cached_property

from versus_proxy.chat import Json, Message
from versus_proxy.chat.messages import LOGBOOK_TAG, MARKER_START, strings_in
from versus_proxy.guard.decisions import Fitted
from versus_proxy.history.summaries import asks_for_summary

LOGBOOK = (f"<{LOGBOOK_TAG}>", f"</{LOGBOOK_TAG}>")

_OURS = re.compile(rf"{re.escape(MARKER_START)}[^\]\n]{{0,1000}}\]|</?{LOGBOOK_TAG}>")
_NUMBER = re.compile(r"\d[\d,]*")


class Copies:
    """Knows what we put into one prompt, and what the user or a file supplied."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def in_arguments(self, arguments: Json) -> str:
        """The first copy among them, if any."""
        found = (match[0] for text in strings_in(arguments) for match in _OURS.finditer(text))
        return next(filter(self._is_copy, found), "")

    def is_copied_opening(self, form: str) -> bool:
        """Whether a line of an answer that starts so is a copy."""
        if self._was_supplied(form):
            return False
        if form == MARKER_START:
            return True
        # A summary is written from the logbook, and may well quote it.
        return not asks_for_summary(self._fitted.asked.clients_messages)

    def _is_copy(self, found: str) -> bool:
        if self._was_supplied(found):
            return False
        # Work on a program that writes such notes needs new ones, but not those that stand in this prompt.
        return not self._was_supplied(MARKER_START) or _NUMBER.sub("", found) in self._notes_in_prompt

    def _was_supplied(self, text: str) -> bool:
        messages = self._fitted.asked.clients_messages
        return _holds((message for message in messages if message.get("role") != "assistant"), text)

    @cached_property
    def _notes_in_prompt(self) -> set[str]:
        texts = [message.get("content", "") for message in self._fitted.chat.messages]
        notes = {note for text in texts for note in _OURS.findall(text)}
        return {_NUMBER.sub("", note) for note in notes if not self._was_supplied(note)}


class CopyFilter:
    """Passes an answer on until a line of it opens as one of our notes does."""

    def __init__(self, copies: Copies) -> None:
        self.copied = False
        self._copies = copies
        self._forms = {MARKER_START, *LOGBOOK}
        self._held = ""
        self._at_line_start = True

    def feed(self, text: str) -> str:
        passed = ""
        for line in text.splitlines(keepends=True):
            passed += self._feed_line(line) if self._at_line_start else line
            self._at_line_start = bool(self._held) or line.endswith("\n")
        return passed

    def flush(self) -> str:
        held, self._held = self._held, ""
        return "" if self.copied else held

    def _feed_line(self, piece: str) -> str:
        self._held += piece
        for form in [form for form in self._forms if self._held.startswith(form)]:
            self.copied = self._copies.is_copied_opening(form)
            # The answer would be the same for each later line.
            self._forms.remove(form)
        if self.copied or any(form.startswith(self._held) for form in self._forms):
            return ""
        return self.flush()


def _holds(messages: Iterable[Message], text: str) -> bool:
    return any(text in message.get("content", "") for message in messages)
