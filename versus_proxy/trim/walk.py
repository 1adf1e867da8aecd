"""Fit a history into its budget, as a pure function of the history.

The walk replays the conversation group by group. Whenever it passes the budget it cuts well below
it, so a longer history meets the same cuts first and Ollama's prompt cache holds until the next.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

from versus_proxy.chat import Call, Message, call_arguments, tool_name
from versus_proxy.settings import Policy
from versus_proxy.settings.schema import matches
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim import edits
from versus_proxy.trim.cuts import Cut
from versus_proxy.trim.draft import Draft
from versus_proxy.trim.groups import MessageGroup, split_groups

# Of the room that protected groups leave, the share still in use after a cut.
KEPT_SHARE = 0.4
# Of what is kept, the share that goes to the latest groups, uncut.
RECENT_SHARE = 0.6
# Of the room, the share for a message that has to lose its middle.
CLIPPED_SHARE = 0.6
# Of the room, the share that calls with kept arguments may fill before the oldest of them go.
KEPT_ARGUMENTS_SHARE = 0.7


@dataclass(frozen=True, slots=True)
class Trimmed:
    messages: list[Message]
    tokens: int
    untrimmed: int
    cuts: list[Cut]


def trim(
    messages: list[Message], costs: TokenCosts, policy: Policy, *, frame: int, budget: int, ceiling: int
) -> Trimmed:
    """The result is over `budget` only if what can't be touched is, and over `ceiling` only if it must be."""
    walk = _Walk(Draft(costs, frame), policy, budget, ceiling)
    groups = split_groups(messages)
    untrimmed = frame
    for group in groups:
        walk.step(group, last=group is groups[-1])
        untrimmed += sum(map(costs.message, group.original))
    return Trimmed(walk.draft.messages(), walk.draft.total, untrimmed, walk.draft.cuts())


class _Walk:
    def __init__(self, draft: Draft, policy: Policy, budget: int, ceiling: int) -> None:
        self.draft = draft
        self.costs = draft.costs
        self.policy = policy
        self.budget = budget
        self.ceiling = ceiling
        self.fixed = draft.total
        self.live: list[MessageGroup] = []
        self.first_user: MessageGroup | None = None
        self.latest_user: MessageGroup | None = None
        # Editors open with a message about the workspace; the task is the last one before any reply.
        self.task: MessageGroup | None = None
        # The group that the model is about to answer, unless that is a user's message alone.
        self.newest: MessageGroup | None = None
        self.newest_of_call: dict[str, MessageGroup] = {}
        self.newest_of_kept_tool: dict[str, MessageGroup] = {}

    def step(self, group: MessageGroup, *, last: bool) -> None:
        self._note(group)
        if self.draft.total <= self.budget and not self._first_user_cut():
            return
        floor = self.fixed + (self.latest_user.tokens if self.latest_user else 0)
        if floor > self.ceiling and not last:
            # This request was refused, so nothing was cut for it.
            return
        limit = self._limit(floor)
        if self.first_user and self._first_user_cut() and floor + self._least(self.first_user) <= limit:
            self.draft.restore(self.first_user)
        if self.draft.total > limit:
            self._cut(floor, limit)
        if last and self.draft.total > self.ceiling:
            self._drop(
                [group for group in (self.newest, self.first_user) if group is not self.latest_user], self.ceiling
            )

    def _note(self, group: MessageGroup) -> None:
        self.draft.add(group)
        if group.kind == "system":
            self.fixed += group.tokens
            return
        if group.kind == "user":
            self.first_user = self.first_user or group
            self.latest_user = group
            if self.newest and self.newest.original[-1].get("role") == "assistant":
                self.newest = None
        else:
            self.task = self.task or self.latest_user
            self.newest = group
        self.live.append(group)
        for call in group.calls:
            self.newest_of_call[_signature(call)] = group
            if matches(tool_name(call), self.policy.keep_results):
                self.newest_of_kept_tool[tool_name(call)] = group

    def _limit(self, floor: int) -> int:
        """The budget; or, if the untouchable part leaves none, half of what remains to the ceiling."""
        return self.budget if floor + self.draft.gap <= self.budget else max(floor, (floor + self.ceiling) // 2)

    def _first_user_cut(self) -> bool:
        return self.first_user is not None and self.first_user.messages != self.first_user.original

    def _least(self, first_user: MessageGroup) -> int:
        """What the whole first message needs beside the smallest form of everything else."""
        whole = sum(map(self.costs.message, first_user.original))
        return whole + 2 * self.draft.gap + (self._capped_size(self.newest, 0) if self.newest else 0)

    def _cut(self, floor: int, limit: int) -> None:
        first = self.first_user if self.first_user is not self.latest_user else None
        ends = (self.first_user, self.latest_user, self.newest)
        wanted = {self.task, *self.newest_of_kept_tool.values()}
        pinned = [group for group in self.live if group in wanted and group not in ends]
        history = [group for group in self.live if group not in wanted and group not in ends]
        for group in pinned:
            self._strip_unpinned(group)

        held = floor + sum(group.tokens for group in (first, *pinned) if group)
        gaps = self.draft.gap * (len(pinned) + 1 + bool(first)) if history else 0
        if self.newest:
            if held + gaps + self.newest.tokens > limit:
                # Pinned groups outlive other history, but must not starve the result that was just asked for.
                room = max(limit - held - gaps, (limit - floor - (first.tokens if first else 0)) // 3)
                self._clip(self.newest, room, int(room * CLIPPED_SHARE))
            held += self.newest.tokens

        room = max(0, limit - held)
        self._give_up(history, held + int(room * KEPT_SHARE), room)
        self._drop(history, held + int(room * KEPT_ARGUMENTS_SHARE))
        for group in pinned:
            self._clip_to_fit(group, limit)
            self._drop([group], limit)
        for last_resort in (self.newest, first):
            if last_resort:
                self._clip_to_fit(last_resort, limit)
        self.live = [group for group in self.live if not group.dropped]

    def _give_up(self, history: list[MessageGroup], target: int, room: int) -> None:
        """Cut `history` until the total is `target`: the cheapest losses first, old groups before recent ones."""
        split, spare = len(history), room * KEPT_SHARE * RECENT_SHARE
        while split and (spare := spare - history[split - 1].tokens) >= 0:
            split -= 1
        for group in self._while_over(history, target):
            self._cut_repeated_output(group)
        for group in self._while_over(history, target):
            self._cut_thinking_and_images(group)
        for groups in (history[:split], history[split:]):
            for group in self._while_over(groups, target):
                self._cut_output(group)
            for group in self._while_over(groups, target):
                self._cut_arguments(group)
            self._drop([group for group in groups if not any(map(self._keeps_arguments, group.calls))], target)

    def _while_over(self, groups: Iterable[MessageGroup | None], target: int) -> Iterable[MessageGroup]:
        for group in groups:
            if self.draft.total <= target:
                return
            if group and not group.dropped:
                yield group

    def _drop(self, groups: Iterable[MessageGroup | None], target: int) -> None:
        for group in self._while_over(groups, target):
            self.draft.drop(group)

    def _cut_repeated_output(self, group: MessageGroup) -> None:
        stale = {place for place, call in group.answers() if self.newest_of_call[_signature(call)] is not group}
        why = "the same call was made again later"
        self.draft.edit(group, "output", lambda m, at: edits.without_output(m, self.costs, why) if at in stale else m)

    def _cut_thinking(self, group: MessageGroup) -> None:
        self.draft.edit(group, "thinking", lambda message, _: edits.without_thinking(message, self.costs))

    def _cut_thinking_and_images(self, group: MessageGroup) -> None:
        self._cut_thinking(group)
        self.draft.edit(group, "images", lambda message, _: edits.without_images(message))

    def _cut_output(self, group: MessageGroup) -> None:
        kept = {place for place, call in group.answers() if self.newest_of_kept_tool.get(tool_name(call)) is group}

        def cut(message: Message, place: int) -> Message:
            is_output = group.kind == "assistant" and message.get("role") in ("tool", "user")
            return edits.without_output(message, self.costs) if is_output and place not in kept else message

        self.draft.edit(group, "output", cut)

    def _cut_arguments(self, group: MessageGroup) -> None:
        def shorten(call: Call) -> Call:
            kept = self._keeps_arguments(call) or self.newest_of_kept_tool.get(tool_name(call)) is group
            return call if kept else edits.with_short_arguments(call, self.costs)

        def cut(message: Message, _: int) -> Message:
            calls = message.get("tool_calls")
            return message | {"tool_calls": list(map(shorten, calls))} if calls else message

        self.draft.edit(group, "arguments", cut)

    def _strip_unpinned(self, group: MessageGroup) -> None:
        """A pinned call doesn't shelter the other calls of its group."""
        if group.kind == "assistant":
            self._cut_thinking_and_images(group)
            self._cut_output(group)
            self._cut_arguments(group)

    def _keeps_arguments(self, call: Call) -> bool:
        return matches(tool_name(call), self.policy.keep_arguments)

    def _clip_to_fit(self, group: MessageGroup, limit: int) -> None:
        room = limit - (self.draft.total - group.tokens)
        self._clip(group, room, int(room * CLIPPED_SHARE))

    def _clip(self, group: MessageGroup, room: int, size: int) -> None:
        """If `group` is over `room`, cut the middle out of its largest pieces until it takes about `size`."""
        if group.tokens > room:
            self._cut_thinking(group)
        if group.tokens <= room:
            return
        whole = [edits.without_thinking(message, self.costs) for message in group.original]
        pieces = [piece for message in whole for piece in edits.piece_sizes(message, self.costs)]
        wrapping = sum(map(self.costs.message, whole)) - sum(pieces)
        cap = bisect_right(range(max(size, 0)), size - wrapping, key=lambda cap: sum(min(cap, p) for p in pieces))
        self.draft.edit(group, "middle", lambda _, place: edits.capped(whole[place], cap, self.costs))

    def _capped_size(self, group: MessageGroup, cap: int) -> int:
        return sum(self.costs.message(edits.capped(message, cap, self.costs)) for message in group.original)


def _signature(call: Call) -> str:
    return tool_name(call) + json.dumps(call_arguments(call), sort_keys=True)
