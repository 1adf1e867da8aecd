"""Fit a history into its budget, as a pure function of the history.

The walk replays the conversation turn by turn. Whenever it passes the budget it cuts well below
it, so a longer history meets the same cuts first and Ollama's prompt cache holds until the next.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

from versus_proxy.chat import Json, call_arguments, tool_name
from versus_proxy.guard import cuts
from versus_proxy.guard.ledger import Ledger
from versus_proxy.guard.scale import Scale
from versus_proxy.guard.turns import Turn, split_turns
from versus_proxy.settings import Policy
from versus_proxy.settings.schema import matches

# Of the room that protected turns leave, the share still in use after a cut.
KEPT_SHARE = 0.4
# Of what is kept, the share that goes to the latest turns, uncut.
RECENT_SHARE = 0.6
# Of the room, the share for a message that has to lose its middle.
CLIPPED_SHARE = 0.6
# Of the room, the share that calls with kept arguments may fill before the oldest of them go.
KEPT_ARGUMENTS_SHARE = 0.7


@dataclass(frozen=True, slots=True)
class Trimmed:
    messages: list[Json]
    tokens: int
    untrimmed: int
    cuts: dict[str, int]


def trim(messages: list[Json], scale: Scale, policy: Policy, *, frame: int, budget: int, ceiling: int) -> Trimmed:
    """The result is over `budget` only if what can't be touched is, and over `ceiling` only if it must be."""
    walk = _Walk(Ledger(scale, frame), policy, budget, ceiling)
    turns = split_turns(messages)
    untrimmed = frame
    for turn in turns:
        walk.step(turn, last=turn is turns[-1])
        untrimmed += sum(map(scale.message, turn.original))
    return Trimmed(walk.ledger.messages(), walk.ledger.total, untrimmed, walk.ledger.cuts())


class _Walk:
    def __init__(self, ledger: Ledger, policy: Policy, budget: int, ceiling: int) -> None:
        self.ledger = ledger
        self.scale = ledger.scale
        self.policy = policy
        self.budget = budget
        self.ceiling = ceiling
        self.fixed = ledger.total
        self.live: list[Turn] = []
        self.first_user: Turn | None = None
        self.latest_user: Turn | None = None
        # Editors open with a message about the workspace; the task is the last one before any reply.
        self.task: Turn | None = None
        # The turn that the model is about to answer, unless that is a user's message alone.
        self.newest: Turn | None = None
        self.newest_of_call: dict[str, Turn] = {}
        self.newest_of_kept_tool: dict[str, Turn] = {}

    def step(self, turn: Turn, *, last: bool) -> None:
        self._note(turn)
        if self.ledger.total <= self.budget and not self._first_user_cut():
            return
        floor = self.fixed + (self.latest_user.tokens if self.latest_user else 0)
        if floor > self.ceiling and not last:
            # This request was refused, so nothing was cut for it.
            return
        limit = self._limit(floor)
        if self.first_user and self._first_user_cut() and floor + self._least(self.first_user) <= limit:
            self.ledger.restore(self.first_user)
        if self.ledger.total > limit:
            self._cut(floor, limit)
        if last and self.ledger.total > self.ceiling:
            self._drop([turn for turn in (self.newest, self.first_user) if turn is not self.latest_user], self.ceiling)

    def _note(self, turn: Turn) -> None:
        self.ledger.add(turn)
        if turn.kind == "system":
            self.fixed += turn.tokens
            return
        if turn.kind == "user":
            self.first_user = self.first_user or turn
            self.latest_user = turn
            if self.newest and self.newest.original[-1].get("role") == "assistant":
                self.newest = None
        else:
            self.task = self.task or self.latest_user
            self.newest = turn
        self.live.append(turn)
        for call in turn.calls:
            self.newest_of_call[_signature(call)] = turn
            if matches(tool_name(call), self.policy.keep_results):
                self.newest_of_kept_tool[tool_name(call)] = turn

    def _limit(self, floor: int) -> int:
        """The budget; or, if the untouchable part leaves none, half of what remains to the ceiling."""
        return self.budget if floor + self.ledger.gap <= self.budget else max(floor, (floor + self.ceiling) // 2)

    def _first_user_cut(self) -> bool:
        return self.first_user is not None and self.first_user.messages != self.first_user.original

    def _least(self, first_user: Turn) -> int:
        """What the whole first message needs beside the smallest form of everything else."""
        whole = sum(map(self.scale.message, first_user.original))
        return whole + 2 * self.ledger.gap + (self._capped_size(self.newest, 0) if self.newest else 0)

    def _cut(self, floor: int, limit: int) -> None:
        first = self.first_user if self.first_user is not self.latest_user else None
        ends = (self.first_user, self.latest_user, self.newest)
        wanted = {self.task, *self.newest_of_kept_tool.values()}
        pinned = [turn for turn in self.live if turn in wanted and turn not in ends]
        history = [turn for turn in self.live if turn not in wanted and turn not in ends]
        for turn in pinned:
            self._strip_unpinned(turn)

        held = floor + sum(turn.tokens for turn in (first, *pinned) if turn)
        gaps = self.ledger.gap * (len(pinned) + 1 + bool(first)) if history else 0
        if self.newest:
            if held + gaps + self.newest.tokens > limit:
                # Pinned turns outlive other history, but must not starve the result that was just asked for.
                room = max(limit - held - gaps, (limit - floor - (first.tokens if first else 0)) // 3)
                self._clip(self.newest, room, int(room * CLIPPED_SHARE))
            held += self.newest.tokens

        room = max(0, limit - held)
        self._give_up(history, held + int(room * KEPT_SHARE), room)
        self._drop(history, held + int(room * KEPT_ARGUMENTS_SHARE))
        for turn in pinned:
            self._clip_to_fit(turn, limit)
            self._drop([turn], limit)
        for last_resort in (self.newest, first):
            if last_resort:
                self._clip_to_fit(last_resort, limit)
        self.live = [turn for turn in self.live if not turn.dropped]

    def _give_up(self, history: list[Turn], target: int, room: int) -> None:
        """Cut `history` until the total is `target`: the cheapest losses first, old turns before recent ones."""
        split, spare = len(history), room * KEPT_SHARE * RECENT_SHARE
        while split and (spare := spare - history[split - 1].tokens) >= 0:
            split -= 1
        for turn in self._while_over(history, target):
            self._cut_repeated_output(turn)
        for turn in self._while_over(history, target):
            self._cut_thinking_and_images(turn)
        for turns in (history[:split], history[split:]):
            for turn in self._while_over(turns, target):
                self._cut_output(turn)
            for turn in self._while_over(turns, target):
                self._cut_arguments(turn)
            self._drop([turn for turn in turns if not any(map(self._keeps_arguments, turn.calls))], target)

    def _while_over(self, turns: Iterable[Turn | None], target: int) -> Iterable[Turn]:
        for turn in turns:
            if self.ledger.total <= target:
                return
            if turn and not turn.dropped:
                yield turn

    def _drop(self, turns: Iterable[Turn | None], target: int) -> None:
        for turn in self._while_over(turns, target):
            self.ledger.drop(turn)

    def _cut_repeated_output(self, turn: Turn) -> None:
        stale = {place for place, call in turn.answers() if self.newest_of_call[_signature(call)] is not turn}
        why = "the same call was made again later"
        self.ledger.edit(turn, "output", lambda m, at: cuts.without_output(m, self.scale, why) if at in stale else m)

    def _cut_thinking(self, turn: Turn) -> None:
        self.ledger.edit(turn, "thinking", lambda message, _: cuts.without_thinking(message, self.scale))

    def _cut_thinking_and_images(self, turn: Turn) -> None:
        self._cut_thinking(turn)
        self.ledger.edit(turn, "images", lambda message, _: cuts.without_images(message))

    def _cut_output(self, turn: Turn) -> None:
        kept = {place for place, call in turn.answers() if self.newest_of_kept_tool.get(tool_name(call)) is turn}

        def cut(message: Json, place: int) -> Json:
            is_output = turn.kind == "assistant" and message.get("role") in ("tool", "user")
            return cuts.without_output(message, self.scale) if is_output and place not in kept else message

        self.ledger.edit(turn, "output", cut)

    def _cut_arguments(self, turn: Turn) -> None:
        def shorten(call: Json) -> Json:
            kept = self._keeps_arguments(call) or self.newest_of_kept_tool.get(tool_name(call)) is turn
            return call if kept else cuts.with_short_arguments(call, self.scale)

        def cut(message: Json, _: int) -> Json:
            calls = message.get("tool_calls")
            return message | {"tool_calls": list(map(shorten, calls))} if calls else message

        self.ledger.edit(turn, "arguments", cut)

    def _strip_unpinned(self, turn: Turn) -> None:
        """A pinned call doesn't shelter the other calls of its turn."""
        if turn.kind == "assistant":
            self._cut_thinking_and_images(turn)
            self._cut_output(turn)
            self._cut_arguments(turn)

    def _keeps_arguments(self, call: Json) -> bool:
        return matches(tool_name(call), self.policy.keep_arguments)

    def _clip_to_fit(self, turn: Turn, limit: int) -> None:
        room = limit - (self.ledger.total - turn.tokens)
        self._clip(turn, room, int(room * CLIPPED_SHARE))

    def _clip(self, turn: Turn, room: int, size: int) -> None:
        """If `turn` is over `room`, cut the middle out of its largest pieces until it takes about `size`."""
        if turn.tokens > room:
            self._cut_thinking(turn)
        if turn.tokens <= room:
            return
        whole = [cuts.without_thinking(message, self.scale) for message in turn.original]
        pieces = [piece for message in whole for piece in cuts.piece_sizes(message, self.scale)]
        wrapping = sum(map(self.scale.message, whole)) - sum(pieces)
        cap = bisect_right(range(max(size, 0)), size - wrapping, key=lambda cap: sum(min(cap, p) for p in pieces))
        self.ledger.edit(turn, "middle", lambda _, place: cuts.capped(whole[place], cap, self.scale))

    def _capped_size(self, turn: Turn, cap: int) -> int:
        return sum(self.scale.message(cuts.capped(message, cap, self.scale)) for message in turn.original)


def _signature(call: Json) -> str:
    return tool_name(call) + json.dumps(call_arguments(call), sort_keys=True)
