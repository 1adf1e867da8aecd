"""Finds our own notes in what a model wrote. It has seen them in its prompt, and may take them for a form to follow."""

import re
from collections.abc import Iterable
from functools import cached_property

from versus_proxy.chat import Json, Message
from versus_proxy.chat.messages import LOGBOOK_TAG, MARKER_START, strings_in
from versus_proxy.guard.decisions import Fitted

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


def _holds(messages: Iterable[Message], text: str) -> bool:
    return any(text in message.get("content", "") for message in messages)
