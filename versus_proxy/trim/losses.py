"""Lists what a trimmed prompt lacks, message by message."""

from collections.abc import Iterator

from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.cuts import Cut, CutKind
from versus_proxy.trim.draft import Draft
from versus_proxy.trim.notes import Note, Shelf
from versus_proxy.trim.shown import ShownStep

_WORDS = (Shelf.WORDS, Shelf.LONG_WORDS)
# What can't be fetched again is reported by its own kind when it finds no room.
_KINDS: dict[Shelf, CutKind] = {
    Shelf.SMALL_RESULTS: "results",
    Shelf.FINDINGS: "results",
    Shelf.LAST_FAILURE: "results",
    Shelf.PLANS: "plan",
    Shelf.FILES: "state",
    Shelf.STATE: "state",
}


def cuts_in(draft: Draft, chosen: dict[Note, str]) -> list[Cut]:
    whole = {note for note, text in chosen.items() if text is note.text}
    lost: dict[int, CutKind] = {}
    for shelf, kind in _KINDS.items():
        lost |= {note.source.position: kind for note in draft.shelves.notes[shelf] if note not in whole}
    words_lost = _words_lost(draft, chosen, whole)
    return [cut for step in draft.steps for cut in _cuts_of(step, lost, words_lost, draft.costs)]


def _words_lost(draft: Draft, chosen: dict[Note, str], whole: set[Note]) -> dict[int, tuple[CutKind, int]]:
    """The kind of cut and its tokens, for each message whose words aren't whole."""
    lost: dict[int, tuple[CutKind, int]] = {}
    for shelf in _WORDS:
        for note in draft.shelves.notes[shelf]:
            if note in whole:
                continue
            kept = chosen.get(note) or (chosen.get(note.base, "") if note.base else "")
            tokens = draft.costs.text(note.text) - draft.costs.text(kept)
            lost[note.source.position] = "middle" if kept else "messages", max(1, tokens)
    return lost


def _cuts_of(
    shown: ShownStep, lost: dict[int, CutKind], words_lost: dict[int, tuple[CutKind, int]], costs: TokenCosts
) -> Iterator[Cut]:
    tools = {entry: action.tool for action in shown.step.actions for entry in action.results}
    for entry, size in shown.original_sizes.items():
        position, role, tool = entry.position, entry.role, tools.get(entry)
        if position in words_lost:
            kind, tokens = words_lost[position]
            yield Cut(kind, position, role, tool, tokens, instruction=role != "assistant")
        elif not shown.is_gone:
            if entry in shown.clipped:
                yield Cut("middle", position, role, tool, max(1, size - shown.sizes[entry]))
            elif role == "assistant" and shown.messages[entry] is not entry.message:
                yield Cut("thinking", position, role, tool, size - shown.sizes[entry])
        elif position in lost:
            yield Cut(lost[position], position, role, tool, size)
        elif not entry.is_request and (shown.number or entry.is_result):
            yield Cut("messages", position, role, tool, size)
    if shown.is_gone and shown.step.requests:
        yield from _around_old_requests(shown, costs)


def _around_old_requests(shown: ShownStep, costs: TokenCosts) -> Iterator[Cut]:
    for note in shown.notes:
        request = note.source
        if note.shelf is not Shelf.REQUEST or not note.is_outdated:
            continue
        if images := costs.images(request.message):
            yield Cut("images", request.position, request.role, None, images)
        if wrappers := max(0, costs.text(request.text) - costs.text(request.words)):
            yield Cut("reminders", request.position, request.role, None, wrappers)
