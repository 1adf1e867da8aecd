"""Cuts that stop at a target, and take only a part of something large rather than leave the budget half empty."""

from dataclasses import dataclass
from functools import partial

from versus_proxy.trim import wording
from versus_proxy.trim.cuts import CutKind
from versus_proxy.trim.draft import Draft
from versus_proxy.trim.edits import Edit, head_and_tail, with_text
from versus_proxy.trim.groups import Entry, Kind, MessageGroup

# No cut leaves less of the limit in use than this. It is a little over half, since a draft's size is an upper bound.
LEAST_USED = 0.53


@dataclass(frozen=True, slots=True)
class Scissors:
    """Makes each cut that it is given only while the draft is over `target`."""

    draft: Draft
    target: int
    limit: int

    @property
    def excess(self) -> int:
        return self.draft.total - self.target

    @property
    def done(self) -> bool:
        return self.excess <= 0

    def edit(self, entry: Entry, kind: CutKind, edit: Edit) -> None:
        if self.done or not entry.tokens:
            return
        # The middle of the user's message may be what was typed, so what stands around that goes whole.
        may_clip = entry.kind is not Kind.WORDS
        if may_clip and self._overshoots(entry.tokens) and self._overshoots(self.draft.saving(entry, edit)):
            self.clip([entry])
        else:
            self.draft.edit(entry, kind, edit)

    def clip(self, entries: list[Entry], least: int = 0) -> None:
        """Take the excess out of their middles, but leave them `least` tokens."""
        tokens = sum(entry.tokens for entry in entries)
        if not self.done and tokens > least:
            self.draft.clip(entries, max(least, tokens - self.excess))

    def clip_lead_in(self, entry: Entry, most: int) -> None:
        """Take up to `most` tokens out of the output or the attached files that come before the user's words."""
        find = wording.before_quote if entry.quotes_user else wording.before_request
        text = entry.unclipped.get("content", "")
        lead_in = find(text)
        if self.done or not lead_in:
            return
        costs = self.draft.costs
        size = costs.text(lead_in) - min(most, self.excess)
        # From the text as it came, so that the marker counts all that is missing.
        clipped = head_and_tail(find(wording.unwrap(entry.text).words), size, costs)
        kind: CutKind = "output" if entry.quotes_user else "middle"
        self.draft.edit(entry, kind, partial(with_text, text=clipped + text.removeprefix(lead_in)))

    def drop(self, group: MessageGroup) -> None:
        if self.done or group.dropped:
            return
        if self._overshoots(group.tokens):
            self.clip(group.entries)
            if self.draft.total <= self.limit:
                return
        self.draft.drop(group)

    def _overshoots(self, saving: int) -> bool:
        return self.draft.total - saving < self.limit * LEAST_USED
