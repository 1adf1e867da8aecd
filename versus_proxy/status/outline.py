"""Recognises a history when it comes again, from the hashes of a few of its messages.

The work is the same for a history of any length. System prompts don't count, since some clients keep changing theirs.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from versus_proxy.chat import Message
from versus_proxy.history.keys import message_key

FIRST_MESSAGES = 8
LAST_MESSAGES = 3
SEARCHED_MESSAGES = 48


class Link(IntEnum):
    """How a history follows an earlier one. The greater is the surer."""

    NONE = 0
    # It holds the other's last messages, and what came before them has changed.
    OVERLAPS = 1
    # It begins with all of the other, but for the user's last words.
    REVISES = 2
    EXTENDS = 3


def leading_system(messages: list[Message]) -> int:
    """How many system messages a history opens with."""
    return next((at for at, message in enumerate(messages) if message.get("role") != "system"), len(messages))


class HashedMessages:
    """The messages of one request after its system prompt, each hashed when it is first asked for."""

    def __init__(self, messages: list[Message]) -> None:
        self._messages = messages
        self._start = leading_system(messages)
        self._keys: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._messages) - self._start

    def role(self, at: int) -> str:
        return self._messages[self._start + at].get("role", "")

    def key(self, at: int) -> int:
        if at not in self._keys:
            self._keys[at] = message_key(self._messages[self._start + at])
        return self._keys[at]

    @cached_property
    def recent_keys(self) -> set[int]:
        return set(map(self.key, range(len(self))[-SEARCHED_MESSAGES:]))

    def outline(self) -> "Outline":
        length = len(self)
        last = range(max(0, length - LAST_MESSAGES), length)
        places = sorted({*range(min(FIRST_MESSAGES, length)), *last})
        first_reply = next((at for at in places if self.role(at) == "assistant"), None)
        return Outline(length, {at: self.key(at) for at in places}, first_reply)


@dataclass(frozen=True, slots=True)
class Outline:
    """What is kept of a history."""

    length: int
    # Of its first and last messages, by position.
    keys: dict[int, int]
    # The first of those that the model wrote. What comes before it, two conversations may well share.
    first_reply: int | None

    def link_to(self, later: HashedMessages) -> Link:
        if self.length and len(later) >= self.length:
            changed = next((at for at, key in self.keys.items() if later.key(at) != key), None)
            if changed is None:
                return Link.EXTENDS
            after_a_reply = self.first_reply is not None and self.first_reply < changed
            if after_a_reply and changed >= self.length - LAST_MESSAGES and later.role(changed) == "user":
                return Link.REVISES
        return Link.OVERLAPS if self._ends_within(later) else Link.NONE

    def opens_like(self, other: HashedMessages) -> bool:
        opening = range(min(self.first_reply or self.length, FIRST_MESSAGES, len(other)))
        return all(self.keys[at] == other.key(at) for at in opening)

    def _ends_within(self, later: HashedMessages) -> bool:
        if self.first_reply is None or self.length < LAST_MESSAGES:
            return False
        start = self.length - LAST_MESSAGES
        ending = [self.keys[at] for at in range(start, self.length)]
        if ending[-1] not in later.recent_keys:
            return False
        for place in range(max(0, len(later) - SEARCHED_MESSAGES), len(later) - LAST_MESSAGES + 1):
            # The same steps, in the same place of a history as long, after another start: that is another task.
            is_twin = place == start and len(later) == self.length
            if not is_twin and all(later.key(place + offset) == key for offset, key in enumerate(ending)):
                return True
        return False
