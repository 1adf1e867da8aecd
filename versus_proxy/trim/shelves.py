"""Holds the notes on the steps that went, and chooses those for which there is room."""

from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.clipping import SHORTEST_CLIP, clipped
from versus_proxy.trim.notes import BY_AGE, LEAST_SHARE, MOST_SHARE, SHARES, Note, Shelf

_NEVER_CLIPPED = (Shelf.FILES, Shelf.LINES, Shelf.ENDINGS, Shelf.SMALL_RESULTS, Shelf.NEW_TEXT)


class Shelves:
    """No note is ever thrown away for room, so one that a huge request displaced comes back after it."""

    def __init__(self, costs: TokenCosts) -> None:
        self._costs = costs
        self.notes: dict[Shelf, dict[Note, None]] = {shelf: {} for shelf in Shelf}
        self._tokens = dict.fromkeys(Shelf, 0)
        # The most that the notes may take beside the request.
        self.room = 0
        # Of that, what new text must leave to the steps.
        self.spared = 0

    def add(self, note: Note) -> None:
        if note.is_outdated:
            for successor in note.successors:
                self.add(successor)
        else:
            self.notes[note.shelf][note] = None
            self._tokens[note.shelf] += note.tokens

    def outdate(self, note: Note) -> None:
        note.is_outdated = True
        if note in self.notes[note.shelf]:
            del self.notes[note.shelf][note]
            self._tokens[note.shelf] -= note.tokens
            self.add(note)

    def size(self) -> int:
        """What `choose` gives takes no more than this."""
        return sum(self._allowances().values())

    def choose(self, now: int) -> dict[Note, str]:
        """Each note that is shown, with its text, which is clipped for the last on a shelf."""
        chosen: dict[Note, str] = {}
        for shelf, left in self._allowances().items():
            for note in _ranked(shelf, list(self.notes[shelf]), now):
                if note.base and note.base not in chosen:
                    continue
                if note.tokens <= left:
                    chosen[note] = note.text
                    left -= note.tokens
                    continue
                if left >= SHORTEST_CLIP and shelf not in _NEVER_CLIPPED:
                    limit = left + (note.base.tokens if note.base else 0)
                    chosen[note] = clipped(note.text, limit - 1, self._costs)
                break
        return chosen

    def _allowances(self) -> dict[Shelf, int]:
        (_, request), *others = self._tokens.items()
        allowances = {Shelf.REQUEST: request}
        left = max(0, self.room)
        for shelf, tokens in others:
            if tokens:
                allowances[shelf] = min(tokens, self._share_of(shelf, left))
                left -= allowances[shelf]
        return allowances

    def _share_of(self, shelf: Shelf, left: int) -> int:
        if shelf is Shelf.NEW_TEXT:
            return max(0, left - self.spared)
        return max(int(left * SHARES.get(shelf, MOST_SHARE)), min(LEAST_SHARE, left // 4))


def _ranked(shelf: Shelf, notes: list[Note], now: int) -> list[Note]:
    newest_first = sorted(notes, key=lambda note: note.place, reverse=True)
    if shelf in BY_AGE:
        return newest_first
    return sorted(newest_first, key=lambda note: note.tokens * (now - note.place[0]) if note.ages else 0)
