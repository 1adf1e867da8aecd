"""Writes the logbook: the record, in the user's voice, of the steps that are no longer in the prompt."""

from collections import Counter

from versus_proxy.chat.messages import LOGBOOK_TAG
from versus_proxy.trim.lines import start_of
from versus_proxy.trim.notes import Note, Shelf
from versus_proxy.trim.shelves import Shelves
from versus_proxy.trim.talk_notes import USER, WAS_ANSWERED
from versus_proxy.trim.work_notes import FAILED_CHANGE

INTRODUCTION = "The start of this conversation is too long to show in full. This is a record of it, oldest first."
HEAD = f"<{LOGBOOK_TAG}>\n{INTRODUCTION}"
END = f"</{LOGBOOK_TAG}>"
CHANGED = "Files changed so far: "
NOT_CHANGED = "Changes that failed or were declined: "
# A small model goes on writing the record unless a request follows it. It isn't called the latest, since this text
# stays in the prompt when the user speaks again.
GO_ON = "Go on with this request: "
TOO_OLD = "Too old to list: "
# All that a logbook may hold beside its notes.
_COUNTS = "999 earlier requests, 999 reads, 999 commands, 999 edits, 999 other calls"
FRAME = "\n".join((HEAD, CHANGED, NOT_CHANGED, TOO_OLD, _COUNTS, END, GO_ON))


def write(shelves: Shelves, chosen: dict[Note, str]) -> str:
    fullest: dict[tuple[int, int], tuple[Note, str]] = {}
    for note, text in chosen.items():
        other = fullest.get(note.place)
        if note.shelf is not Shelf.FILES and (other is None or _is_fuller(note, text, *other)):
            fullest[note.place] = note, text
    for ending in shelves.notes[Shelf.ENDINGS]:
        fullest.setdefault(ending.place, (ending, WAS_ANSWERED if ending.place[1] == 0 else ""))
    record = [fullest[place] for place in sorted(fullest)]
    # A request that nothing in the record follows stands after it, as the message that the model answers next.
    requests: list[str] = []
    while record and record[-1][0].shelf is Shelf.REQUEST:
        requests.insert(0, record.pop()[1].removeprefix(USER))
    lines = [HEAD, *_without_stray_endings(record), *_totals(shelves, chosen, set(fullest)), END]
    latest = max(shelves.notes[Shelf.REQUEST], key=lambda note: note.place, default=None)
    if latest and not requests:
        requests = [GO_ON + start_of(latest.source.words)]
    return "\n\n".join(["\n".join(lines), *requests])


def _is_fuller(note: Note, text: str, other: Note, others_text: str) -> bool:
    """A short form with its marker can be longer than the whole."""
    return note.base is other or len(text) > len(others_text)


def _without_stray_endings(record: list[tuple[Note, str]]) -> list[str]:
    """The ending of a request that isn't shown would pass for that of the one before."""
    kept = []
    awaits_ending = False
    for note, text in record:
        if text and (awaits_ending or note.shelf is not Shelf.ENDINGS):
            kept.append(text)
        if note.shelf in (Shelf.REQUEST, Shelf.WORDS, Shelf.LONG_WORDS):
            awaits_ending = True
        elif note.source.role == "assistant" and not note.tally:
            awaits_ending = note.shelf is not Shelf.ENDINGS and bool(note.source.message.get("tool_calls"))
    return kept


def _totals(shelves: Shelves, chosen: dict[Note, str], shown: set[tuple[int, int]]) -> list[str]:
    too_old = Counter(note.tally for note in shelves.notes[Shelf.LINES] if note.tally and note.place not in shown)
    too_old["earlier request"] = sum(note.place not in shown for note in shelves.notes[Shelf.WORDS])
    too_old["changed file"] = sum(note not in chosen for note in shelves.notes[Shelf.FILES])
    files = sorted((note for note in shelves.notes[Shelf.FILES] if note in chosen), key=lambda note: note.place)
    totals = {
        TOO_OLD: [f"{count} {what}{'s' if count > 1 else ''}" for what, count in too_old.items() if count],
        NOT_CHANGED: [note.text for note in files if note.tally == FAILED_CHANGE],
        CHANGED: [note.text for note in files if note.tally != FAILED_CHANGE],
    }
    written = [label + ", ".join(items) for label, items in totals.items() if items]
    return ["", *written] if written else []
