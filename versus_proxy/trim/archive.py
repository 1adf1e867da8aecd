"""Holds what is left of the steps that went, and chooses the part of it for which there is room."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from itertools import accumulate
from operator import attrgetter

from versus_proxy.history.steps import Entry
from versus_proxy.trim.clipping import SHORTEST_CLIP
from versus_proxy.trim.sent_steps import SentStep


class Section(IntEnum):
    """Each gets its room before the next."""

    # The latest request, and the files that Aider sent for it. They go whole or the chat is refused.
    REQUEST = auto()
    WORDS = auto()
    FILES = auto()
    # Steps with the user's words in a result.
    ANSWERS = auto()
    # What the work depends on: instructions, a plan, the settings' kept state.
    STATE = auto()
    # What would be hard to get again: an issue, a subagent's report, a notice of the client's.
    FINDINGS = auto()
    REASONING = auto()
    # Commands with the two ends of their output, and small results.
    OUTPUTS = auto()
    CALLS = auto()


# The most that a section takes of what the earlier ones leave.
SHARES = {
    Section.FILES: 0.3,
    Section.ANSWERS: 0.65,
    Section.STATE: 0.65,
    Section.FINDINGS: 0.08,
    Section.REASONING: 0.09,
    Section.OUTPUTS: 0.04,
    Section.CALLS: 0.03,
}
# No share but that of the findings is less than this many tokens, so long as that is a sixth of what is left.
LEAST_SHARE = 200
# Each of the user's messages keeps this many tokens before any keeps more.
SHORT_WORDS = 250
# Of the room for the user's words, the share in which very short messages come before newer ones.
FOR_ONE_LINERS = 0.25


class Rank(IntEnum):
    """A note's worth within its section, highest first. Among equals the newer wins."""

    TASK = auto()
    MODE = auto()
    PLAN = auto()
    INSTRUCTIONS = auto()
    LONG_THOUGHT = auto()
    ENDING = auto()
    OTHER = auto()


@dataclass(eq=False, slots=True)
class Note:
    """A passage of the logbook, or a step that stays behind the logbook in its own roles."""

    section: Section
    rank: Rank
    source: Entry
    # Orders the notes on one message.
    order: int
    text: str = ""
    tokens: int = 0
    step: SentStep | None = None
    # The results for which it keeps that step.
    results: set[Entry] = field(default_factory=set)
    # It is the reply with which a request ended.
    is_ending: bool = False
    # The note is outdated once later ones have taken all its subjects, and its successors then take its place.
    subjects: set[Hashable] = field(default_factory=set)
    successors: tuple["Note", ...] = ()
    is_outdated: bool = False

    @property
    def place(self) -> tuple[int, int]:
        return self.source.position, self.order


class Subjects:
    """Knows the notes on each subject, so that a later one can replace them."""

    def __init__(self) -> None:
        self._notes: dict[Hashable, list[Note]] = {}
        # Outdated notes stay in the prompt until the next cut, so that the server's cache holds.
        self.outdated: list[Note] = []

    def add(self, subject: Hashable, note: Note) -> None:
        note.subjects.add(subject)
        self._notes.setdefault(subject, []).append(note)

    def release(self, subject: Hashable) -> list[Note]:
        released = self._notes.pop(subject, [])
        for note in released:
            note.subjects.discard(subject)
        self.outdated += [note for note in released if not note.subjects]
        return released

    def replace(self, subject: Hashable, note: Note) -> None:
        if subject not in note.subjects:
            self.release(subject)
            self.add(subject, note)


class Archive:
    """No note is thrown away for room, so one that a huge request displaced comes back after it."""

    def __init__(self, *, holds_all_reasoning: bool) -> None:
        """It holds all reasoning if the template shows none in the steps. That section then gets twice its share."""
        self._shares = SHARES | {Section.REASONING: SHARES[Section.REASONING] * (2 if holds_all_reasoning else 1)}
        self.notes: dict[Section, dict[Note, None]] = {section: {} for section in Section}
        self.tokens = dict.fromkeys(Section, 0)
        self.allowances = dict.fromkeys(Section, 0)
        # What `choose` gives takes no more than this.
        self.size = 0

    def add(self, notes: Iterable[Note]) -> None:
        for note in notes:
            if note.is_outdated:
                self.add(note.successors)
            else:
                self.notes[note.section][note] = None
                self.tokens[note.section] += note.tokens

    def outdate(self, note: Note) -> None:
        note.is_outdated = True
        if note in self.notes[note.section]:
            del self.notes[note.section][note]
            self.tokens[note.section] -= note.tokens
            self.add(note.successors)

    def divide(self, words: int, answers: int, room: int, most: int, most_for_rest: int) -> None:
        """The user's words get up to `words`. The other sections get shares of `room`, and answers at least `answers`.

        All together take no more than `most`, but for the names of files. Outputs and calls stop at `most_for_rest`.
        """
        allowances = self.allowances
        allowances[Section.REQUEST] = self.tokens[Section.REQUEST]
        allowances[Section.WORDS] = max(0, min(words, self.tokens[Section.WORDS]))
        self.size = allowances[Section.REQUEST] + allowances[Section.WORDS]
        for section, share in self._shares.items():
            allowed = 0
            if self.tokens[section]:
                allowed = max(int(room * share), 0 if section is Section.FINDINGS else min(LEAST_SHARE, room // 6))
                allowed = max(allowed, answers if section is Section.ANSWERS else 0)
                if section is not Section.FILES:
                    allowed = min(
                        allowed, (most if section < Section.OUTPUTS else min(most, most_for_rest)) - self.size
                    )
                allowed = self._usable(section, allowed)
            allowances[section] = allowed
            self.size += allowed
            room = max(0, room - allowed)

    def _usable(self, section: Section, tokens: int) -> int:
        """Room that is too little for one more step is better left to the others."""
        if tokens >= self.tokens[section]:
            return self.tokens[section]
        if section is Section.OUTPUTS:
            used = 0
            for note in reversed(self.notes[section]):
                if used + note.tokens > tokens:
                    break
                used += note.tokens
            return used
        return 0 if section is Section.FINDINGS and tokens < 2 * SHORTEST_CLIP else max(0, tokens)

    def choose(self, task_at: int) -> dict[Note, int]:
        """Give each note that is shown the tokens that it may take. The current task starts at `task_at`."""
        chosen = {note: note.tokens for note in self.notes[Section.REQUEST]} | self._words()
        for section in SHARES:
            left = self.allowances[section]
            for note in self._ranked(section, task_at):
                if note.tokens <= left:
                    chosen[note] = note.tokens
                elif section not in (Section.ANSWERS, Section.STATE, Section.FINDINGS):
                    # No older result may outlive this one.
                    break
                elif left >= SHORTEST_CLIP + (note.step.size_if_kept_for(()) if note.step else 0):
                    chosen[note] = left
                left -= chosen.get(note, 0)
        return chosen

    def _words(self) -> dict[Note, int]:
        """Long messages are clipped before any short one goes."""
        chosen: dict[Note, int] = {}
        left = self.allowances[Section.WORDS]
        ranked = self._ranked(Section.WORDS, 0)
        # A rule of one line must not go for the sake of one more clipped paste.
        short = [note for note in ranked if note.tokens <= SHORTEST_CLIP]
        totals = accumulate(note.tokens for note in short)
        go_first = {note for note, total in zip(short, totals, strict=True) if total <= left * FOR_ONE_LINERS}
        for note in sorted(ranked, key=lambda note: (note.rank, note not in go_first)):
            first_share = min(note.tokens, max(SHORT_WORDS, left // 2 if note.rank is Rank.TASK else 0))
            if first_share <= left or (not chosen and left >= SHORTEST_CLIP):
                chosen[note] = min(first_share, left)
                left -= chosen[note]
        for note, tokens in chosen.items():
            chosen[note] = min(note.tokens, tokens + left)
            left -= chosen[note] - tokens
        return chosen

    def _ranked(self, section: Section, task_at: int) -> list[Note]:
        notes = sorted(self.notes[section], key=attrgetter("source.position", "order"), reverse=True)
        if section is Section.FINDINGS:
            return sorted(notes, key=lambda note: note.tokens)
        if section is Section.REASONING:
            return sorted(notes, key=lambda note: (note.source.position < task_at and not note.is_ending, note.rank))
        return sorted(notes, key=lambda note: note.rank)
