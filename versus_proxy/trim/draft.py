"""The running size of a history while it is being cut, and the history that results."""

from bisect import bisect_right
from itertools import chain

from versus_proxy.chat import Message, tool_name
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim import edits
from versus_proxy.trim.cuts import Cut, CutKind
from versus_proxy.trim.gaps import Gap, last_files, with_gaps_marked
from versus_proxy.trim.groups import Entry, Kind, MessageGroup

# What a marker may cost where it meets a neighbour's text.
JOINING = 2
LONGEST_GAP = Gap(0, 0, messages=99999, files=())


class Draft:
    """The history while it is being cut. Every change goes through it, so `total` is always an upper bound."""

    def __init__(self, costs: TokenCosts, frame: int) -> None:
        self.costs = costs
        self.total = frame
        self.untrimmed = frame
        self.usual_gap = self._gap_tokens(LONGEST_GAP)
        self._groups: list[MessageGroup] = []
        # Each gap is found under the index of its first group and of its last.
        self._gaps: dict[int, Gap] = {}

    def add(self, group: MessageGroup) -> None:
        group.index = len(self._groups)
        self._groups.append(group)
        for entry in group.entries:
            entry.tokens = self.costs.message(entry.message)
            self.total += entry.tokens
            self.untrimmed += entry.tokens

    def saving(self, entry: Entry, edit: edits.Edit) -> int:
        edited = edit(entry.unclipped)
        if edited is entry.unclipped:
            return 0
        return entry.tokens - self.costs.message(self._capped(edited, entry.cap))

    def edit(self, entry: Entry, kind: CutKind, edit: edits.Edit) -> None:
        edited = edit(entry.unclipped)
        if edited is not entry.unclipped and self._shrink(entry, kind, self._capped(edited, entry.cap)):
            entry.unclipped = edited

    def clip(self, entries: list[Entry], size: int) -> None:
        """Cut the middle out of their largest pieces until they take about `size` together."""
        for entry in entries:
            self.edit(entry, "thinking", edits.without_thinking)
        if sum(entry.tokens for entry in entries) <= size:
            return
        pieces = [piece for entry in entries for piece in edits.piece_sizes(entry.unclipped, self.costs)]
        wrapping = sum(self.costs.message(entry.unclipped) for entry in entries) - sum(pieces)
        caps = range(1, size)
        cap = bisect_right(caps, size - wrapping, key=lambda cap: sum(min(cap, piece) for piece in pieces))
        for entry in entries:
            self.cap(entry, cap)

    def cap(self, entry: Entry, cap: int) -> None:
        if entry.tokens > cap and (entry.cap is None or cap < entry.cap):
            self.edit(entry, "thinking", edits.without_thinking)
            if self._shrink(entry, "middle", self._capped(entry.unclipped, cap)):
                entry.cap = cap

    def rewrite(self, entry: Entry, text: str) -> None:
        """Give a message other text, which is no loss."""
        entry.unclipped = edits.with_text(entry.unclipped, text)
        entry.cap = None
        tokens = self.costs.message(entry.unclipped)
        self.total += tokens - entry.tokens
        entry.message, entry.tokens = entry.unclipped, tokens

    def drop(self, group: MessageGroup) -> None:
        """Neighbours that are dropped share one marker."""
        files = last_files(chain.from_iterable(group.files))
        gap = Gap(group.index, group.index, len(group.entries), files)
        if before := self._take_gap(group.index - 1):
            gap = before.followed_by(gap)
        if after := self._take_gap(group.index + 1):
            gap = gap.followed_by(after)
        self._gaps[gap.first] = self._gaps[gap.last] = gap
        gap.tokens = self._gap_tokens(gap)
        self.total += gap.tokens - group.tokens
        group.dropped = True
        for entry in group.entries:
            entry.losses = {"messages": entry.tokens + sum(entry.losses.values())}
            entry.message = entry.unclipped = entry.original
            entry.tokens = 0

    def cuts(self) -> list[Cut]:
        made = []
        for group in self._groups:
            for entry in group.entries:
                tool = tool_name(entry.call) if entry.call else None
                for kind, tokens in entry.losses.items():
                    instruction = entry.kind is Kind.WORDS and kind in ("middle", "messages")
                    made.append(Cut(kind, entry.position, entry.role, tool, tokens, instruction))
        return made

    def messages(self) -> list[Message]:
        placed: dict[int, Message | Gap] = {}
        for group in self._groups:
            if not group.dropped:
                placed |= {entry.position: entry.message for entry in group.entries}
        for gap in self._gaps.values():
            placed[self._groups[gap.first].entries[0].position] = gap
        return with_gaps_marked([placed[position] for position in sorted(placed)])

    def _capped(self, message: Message, cap: int | None) -> Message:
        return message if cap is None else edits.capped(message, cap, self.costs)

    def _shrink(self, entry: Entry, kind: CutKind, message: Message) -> bool:
        """Take `message` in place of the entry's, if it is smaller."""
        saved = entry.tokens - self.costs.message(message)
        if saved <= 0:
            return False
        entry.message = message
        entry.tokens -= saved
        self.total -= saved
        if kind == "output" and entry.kind is not Kind.WORDS:
            saved += entry.losses.pop("middle", 0)
        entry.losses[kind] = entry.losses.get(kind, 0) + saved
        return True

    def _take_gap(self, index: int) -> Gap | None:
        gap = self._gaps.get(index)
        if gap:
            self._gaps.pop(gap.first)
            self._gaps.pop(gap.last, None)
            self.total -= gap.tokens
        return gap

    def _gap_tokens(self, gap: Gap) -> int:
        return self.costs.text(gap.note) + self.costs.allowance.message + JOINING
