"""What the logbook is made of, and how much of it each kind of note may take."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum, auto

from versus_proxy.history.steps import Entry
from versus_proxy.tokens.costs import TokenCosts


class Shelf(IntEnum):
    """In order of worth. Each gets its room before the next."""

    # The latest request, and the files that Aider sent for it. They go whole or the chat is refused.
    REQUEST = auto()
    # Each earlier message of the user's, or the two ends of a long one.
    WORDS = auto()
    FILES = auto()
    LONG_WORDS = auto()
    # What the settings keep, skills, instructions and the environment.
    STATE = auto()
    PLANS = auto()
    ENDINGS = auto()
    LAST_FAILURE = auto()
    # From tools other than those for files and commands: an issue, a subagent's report.
    FINDINGS = auto()
    SMALL_RESULTS = auto()
    LINES = auto()
    # What the model wrote into files. It most often edits those lines again.
    NEW_TEXT = auto()


# The most that a shelf takes of what the worthier ones leave.
MOST_SHARE = 0.9
SHARES = {
    Shelf.PLANS: 0.5,
    Shelf.ENDINGS: 0.3,
    Shelf.FINDINGS: 0.05,
    Shelf.SMALL_RESULTS: 0.04,
    Shelf.LINES: 0.04,
}
# A share is never less than this many tokens, so long as that is a quarter of what is left.
LEAST_SHARE = 400
# These lose their oldest notes first. The others lose the long and old before the short and recent.
BY_AGE = (Shelf.FILES, Shelf.PLANS, Shelf.ENDINGS, Shelf.LINES)


@dataclass(eq=False, slots=True)
class Note:
    """One form of one thing that happened. Of the forms in one place, the logbook shows the fullest that fits."""

    shelf: Shelf
    # A message's position, and which of the things in it this is.
    place: tuple[int, int]
    text: str
    tokens: int
    # The message whose loss is reported if this note finds no room.
    source: Entry
    # What kind of step a line stands for, once it has merged with others.
    tally: str = ""
    # The shorter form beside which this one was priced.
    base: "Note | None" = None
    ages: bool = True
    is_outdated: bool = False
    # What takes its place then.
    successors: tuple["Note", ...] = ()


class Notebook:
    """Prices notes, and knows which ones a later note on the same subject has outdated."""

    def __init__(self, costs: TokenCosts) -> None:
        self.costs = costs
        self.current: dict[Hashable, list[Note]] = {}
        # Until the next cut takes them out of the logbook.
        self.outdated: list[Note] = []

    def note(self, shelf: Shelf, place: tuple[int, int], text: str, source: Entry) -> Note:
        # One more for the line break.
        return Note(shelf, place, text, self.costs.text(text) + 1, source)

    def add(self, subject: Hashable, note: Note) -> None:
        self.current.setdefault(subject, []).append(note)

    def replace(self, subject: Hashable, *notes: Note) -> None:
        self.outdated += self.current.pop(subject, ())
        if notes:
            self.current[subject] = list(notes)
