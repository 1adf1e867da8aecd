"""The running size of a history while it is being cut, and the history that results."""

from collections.abc import Callable

from versus_proxy.chat import Message, marker, tool_name
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.cuts import Cut, CutKind
from versus_proxy.trim.groups import MessageGroup

# Takes a message and its place in the group; returns the same object to leave it alone.
Edit = Callable[[Message, int], Message]


class Draft:
    """The history while it is being cut."""

    def __init__(self, costs: TokenCosts, frame: int) -> None:
        self.costs = costs
        self.total = frame
        self.gap = costs.message(_gap_marker(99999, "assistant"))
        self._groups: list[MessageGroup] = []
        # For each group, the tokens that each kind of cut took from each of its messages.
        self._cuts: dict[int, dict[tuple[CutKind, int], int]] = {}

    def add(self, group: MessageGroup) -> None:
        self._groups.append(group)
        self._resize(group)

    def edit(self, group: MessageGroup, kind: CutKind, edit: Edit) -> None:
        edited = [edit(message, place) for place, message in enumerate(group.messages)]
        if edited == group.messages:
            return
        cuts = self._cuts.setdefault(group.index, {})
        for place, (new, old) in enumerate(zip(edited, group.messages, strict=True)):
            if new != old:
                cuts[kind, place] = cuts.get((kind, place), 0) + self.costs.message(old) - self.costs.message(new)
        group.messages = edited
        self._resize(group)

    def restore(self, group: MessageGroup) -> None:
        group.messages = list(group.original)
        self._cuts.pop(group.index, None)
        self._resize(group)

    def drop(self, group: MessageGroup) -> None:
        """Neighbours that are dropped share one marker."""
        neighbours = self._groups[max(0, group.index - 1) : group.index + 2]
        self.total += self.gap * (1 - sum(neighbour.dropped for neighbour in neighbours)) - group.tokens
        group.dropped = True
        self._cuts[group.index] = {
            ("messages", place): self.costs.message(message) for place, message in enumerate(group.original)
        }

    def cuts(self) -> list[Cut]:
        made = []
        for index, cuts in self._cuts.items():
            group = self._groups[index]
            tools = {place: tool_name(call) for place, call in group.answers()}
            for (kind, place), tokens in cuts.items():
                role = group.original[place].get("role", "")
                made.append(Cut(kind, group.positions[place], role, tools.get(place), tokens))
        return made

    def messages(self) -> list[Message]:
        placed: dict[int, Message] = {}
        run: list[MessageGroup] = []
        for group in [*self._groups, None]:
            if group and group.dropped:
                run.append(group)
                continue
            if run:
                before = self._groups[run[0].index - 1].messages[-1].get("role") if run[0].index else "system"
                # Go templates merge two assistant messages in a row and lose the second one's calls.
                role = "assistant" if group and group.kind == "user" and before in ("user", "tool") else "user"
                placed[run[0].positions[0]] = _gap_marker(sum(len(gone.messages) for gone in run), role)
                run = []
            if group:
                placed |= zip(group.positions, group.messages, strict=True)
        return [placed[position] for position in sorted(placed)]

    def _resize(self, group: MessageGroup) -> None:
        tokens = sum(map(self.costs.message, group.messages))
        self.total += tokens - group.tokens
        group.tokens = tokens


def _gap_marker(count: int, role: str) -> Message:
    noun = "messages" if count > 1 else "message"
    return {"role": role, "content": marker(f"{count} earlier {noun} removed here to save room")}
