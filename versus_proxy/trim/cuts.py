"""The record of what a trim took out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

CutKind = Literal["thinking", "images", "reminders", "output", "middle", "messages", "results", "plan", "state"]
# These took something that no call can fetch again, so the log and the page point them out.
FOR_GOOD = ("results", "plan", "state")


@dataclass(frozen=True, slots=True)
class Cut:
    """One loss from one message. It holds none of the message's text."""

    kind: CutKind
    # The message's place in the history that the client sent.
    position: int
    role: str
    tool: str | None
    tokens: int
    # Whether it took words that the user wrote.
    instruction: bool = False


def count_by_kind(cuts: Iterable[Cut]) -> dict[str, int]:
    """How many messages each kind of cut touched."""
    return dict(Counter[str](cut.kind for cut in cuts))
