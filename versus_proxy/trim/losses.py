"""Lists what a trimmed prompt lacks, message by message."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from versus_proxy.chat import Message, tool_name
from versus_proxy.history.steps import Action, Entry
from versus_proxy.settings import Policy
from versus_proxy.settings.schema import matches
from versus_proxy.trim.archive import Note, Rank, Section
from versus_proxy.trim.draft import Draft
from versus_proxy.trim.sent_steps import SentStep

CutKind = Literal["thinking", "images", "reminders", "output", "middle", "messages", "results", "plan", "state"]
# "in the logbook" is for a message that went, and is named or quoted there.
Fate = Literal["shortened", "in the logbook", "gone"]
# These took something that no call can fetch again, so the log and the page point them out.
FOR_GOOD = ("results", "plan", "state")

# What can't be fetched again is reported by its own kind when it finds no room.
_KINDS: dict[Section, CutKind] = {Section.FINDINGS: "results"}
_KINDS |= dict.fromkeys((Section.FILES, Section.ANSWERS, Section.STATE), "state")


@dataclass(frozen=True, slots=True)
class Cut:
    """One loss from one message. It holds none of the message's text."""

    kind: CutKind
    # The message's place in the history that the client sent.
    position: int
    role: str
    # The tool whose result it is, or the first that it calls.
    tool: str | None
    # How much smaller this made the prompt.
    tokens: int
    # Whether it took words that the user wrote.
    instruction: bool = False
    fate: Fate = "shortened"


def count_by_kind(cuts: Iterable[Cut]) -> dict[str, int]:
    """How many messages each kind of cut touched."""
    return dict(Counter[str](cut.kind for cut in cuts))


class Losses:
    def __init__(self, draft: Draft, chosen: dict[Note, int], policy: Policy) -> None:
        self._draft = draft
        self._chosen = chosen
        self._policy = policy
        # These are by the position of a message.
        self._words = {note.source.position: note for note in draft.archive.notes[Section.WORDS]}
        self._in_logbook = {note.source.position for note in chosen if self._is_whole_message(note)}
        self._quoted = Counter[int]()
        for note, tokens in chosen.items():
            if note.text:
                self._quoted[note.source.position] += tokens
        self._for_good: dict[int, CutKind] = {}
        for section, kind in _KINDS.items():
            for note in draft.archive.notes[section]:
                if chosen.get(note, 0) < note.tokens:
                    entries = note.results or [note.source]
                    is_plan = note.rank is Rank.PLAN or note.is_ending
                    self._for_good |= {entry.position: "plan" if is_plan else kind for entry in entries}

    def cuts(self) -> list[Cut]:
        return [cut for sent in self._draft.steps for cut in self._of_step(sent)]

    def _is_whole_message(self, note: Note) -> bool:
        is_all_of_it = note.section is Section.REQUEST or (note.is_ending and note.section is Section.STATE)
        return self._chosen[note] == note.tokens and (is_all_of_it or note.source.reminders == (note.source.text,))

    def _of_step(self, sent: SentStep) -> Iterator[Cut]:
        shown = self._draft.kept.get(sent.number) if sent.is_gone else sent
        actions = {entry: action for action in sent.step.actions for entry in action.results}
        for entry in sent.step.entries:
            position, role, action = entry.position, entry.role, actions.get(entry)
            tool = action.tool if action else next(map(tool_name, entry.message.get("tool_calls", ())), None)
            if position in self._words:
                yield from self._of_words(self._words[position], entry)
                continue
            is_shown = shown is not None and (entry in shown.said or entry in shown.results)
            message = shown.message_for(entry) if shown and is_shown else None
            if message is entry.message or (not is_shown and position in self._in_logbook):
                continue
            kind: CutKind = "messages"
            if shown and entry in shown.results:
                result = shown.results[entry]
                if not result.is_cut:
                    continue
                kind = "middle" if shown.was_too_large else "output"
                if (result.stays_whole and entry.is_result) or result.lasting not in result.message["content"]:
                    kind = "state"
            elif is_shown:
                kind = "thinking"
            tokens = self._tokens_taken(sent, entry, message)
            fate: Fate = "shortened" if message else "in the logbook" if self._quoted[position] else "gone"
            took_words = bool(action and self._took_words(action, entry, message.get("content", "") if message else ""))
            yield Cut(self._for_good.get(position, kind), position, role, tool, max(1, tokens), took_words, fate)

    def _tokens_taken(self, sent: SentStep, entry: Entry, left: Message | None) -> int:
        costs = self._draft.costs
        taken = sent.sizes[entry] - self._quoted[entry.position] - (costs.message(left) if left else 0)
        was_hidden = not sent.shows_thinking and not (left and left.get("thinking"))
        return taken - costs.thought(entry.message) if was_hidden else taken

    def _took_words(self, action: Action, entry: Entry, kept: str) -> bool:
        """A page can imitate the user's words, but hardly as the answer to a question or a refused call."""
        if matches(action.tool, self._policy.keep_answers):
            return True
        effect = action.effect
        is_refusal = action.outcome.flagged or bool(effect.edited or (effect.command and not entry.output))
        return is_refusal and entry.words not in kept

    def _of_words(self, note: Note, entry: Entry) -> Iterator[Cut]:
        costs = self._draft.costs
        position, role = entry.position, entry.role
        if lost := note.tokens - self._chosen.get(note, 0):
            is_clipped, is_users = note in self._chosen, role != "assistant"
            kind: CutKind = "middle" if is_clipped else "messages"
            yield Cut(kind, position, role, None, lost, is_users, "shortened" if is_clipped else "gone")
        if entry.is_request and (images := costs.images(entry.message)):
            yield Cut("images", position, role, None, images)
        if (
            entry.is_request
            and entry.reminders
            and (wrappers := costs.text(note.source.text) - costs.text(entry.words)) > 0
        ):
            yield Cut(self._for_good.get(position, "reminders"), position, role, None, wrappers)
