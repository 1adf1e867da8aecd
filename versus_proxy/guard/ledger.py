"""The running size of a history while it is being cut, and the history that results."""

from collections import Counter
from collections.abc import Callable

from versus_proxy.chat import Json, marker
from versus_proxy.guard.scale import Scale
from versus_proxy.guard.turns import Turn

# Takes a message and its place in the turn; returns the same object to leave it alone.
Edit = Callable[[Json, int], Json]


class Ledger:
    def __init__(self, scale: Scale, frame: int) -> None:
        self.scale = scale
        self.total = frame
        self.gap = scale.message(_gap_marker(99999, "assistant"))
        self._turns: list[Turn] = []
        self._cuts: dict[int, Counter[str]] = {}

    def add(self, turn: Turn) -> None:
        self._turns.append(turn)
        self._resize(turn)

    def edit(self, turn: Turn, kind: str, edit: Edit) -> None:
        edited = [edit(message, place) for place, message in enumerate(turn.messages)]
        if changed := sum(new != old for new, old in zip(edited, turn.messages, strict=True)):
            turn.messages = edited
            self._cuts.setdefault(turn.index, Counter())[kind] = changed
            self._resize(turn)

    def restore(self, turn: Turn) -> None:
        turn.messages = list(turn.original)
        self._cuts.pop(turn.index, None)
        self._resize(turn)

    def drop(self, turn: Turn) -> None:
        """Neighbours that are dropped share one marker."""
        neighbours = self._turns[max(0, turn.index - 1) : turn.index + 2]
        self.total += self.gap * (1 - sum(neighbour.dropped for neighbour in neighbours)) - turn.tokens
        turn.dropped = True
        self._cuts[turn.index] = Counter(messages=len(turn.messages))

    def cuts(self) -> dict[str, int]:
        """How many messages each kind of cut has touched."""
        total = Counter[str]()
        for cuts in self._cuts.values():
            total.update(cuts)
        return dict(total)

    def messages(self) -> list[Json]:
        placed: dict[int, Json] = {}
        run: list[Turn] = []
        for turn in [*self._turns, None]:
            if turn and turn.dropped:
                run.append(turn)
                continue
            if run:
                before = self._turns[run[0].index - 1].messages[-1].get("role") if run[0].index else "system"
                # Go templates merge two assistant messages in a row and lose the second one's calls.
                role = "assistant" if turn and turn.kind == "user" and before in ("user", "tool") else "user"
                placed[run[0].positions[0]] = _gap_marker(sum(len(gone.messages) for gone in run), role)
                run = []
            if turn:
                placed |= zip(turn.positions, turn.messages, strict=True)
        return [placed[position] for position in sorted(placed)]

    def _resize(self, turn: Turn) -> None:
        tokens = sum(map(self.scale.message, turn.messages))
        self.total += tokens - turn.tokens
        turn.tokens = tokens


def _gap_marker(count: int, role: str) -> Json:
    return {"role": role, "content": marker(f"{count} earlier message{'s' * (count > 1)} removed here to save room")}
