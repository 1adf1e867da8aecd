"""Giving up the user's earlier words, when they alone take too much of the room."""

from collections.abc import Callable
from functools import cached_property, partial

from versus_proxy.trim import edits
from versus_proxy.trim.groups import MessageGroup
from versus_proxy.trim.history import History
from versus_proxy.trim.scissors import Scissors

# What remains of a long message once it is clipped as far as it goes.
CLIPPED = 96

# Takes the tokens that are still to be saved.
_Cut = Callable[[int], None]


class Words:
    """The turns before the latest, and the steps in which the user answered a question."""

    def __init__(self, history: History) -> None:
        self._history = history
        current = history.current
        self._sizes = {group: self._measure(group) for group in history.live if group.words and group not in current}

    @cached_property
    def _answered_by(self) -> dict[MessageGroup, list[MessageGroup]]:
        """The steps that follow each turn. A turn goes only after them, or two replies would meet."""
        answered_by = {}
        steps: list[MessageGroup] = []
        for group in self._history.live:
            if group.is_turn:
                steps = []
                answered_by[group] = steps
            else:
                steps.append(group)
        return answered_by

    @property
    def groups(self) -> list[MessageGroup]:
        return [group for group in self._sizes if not group.dropped]

    def tokens(self, groups: list[MessageGroup]) -> int:
        return sum([self._sizes[group] for group in groups])

    def cut(self, groups: list[MessageGroup], goal: int, scissors: Scissors, *, drops: bool = True) -> None:
        """Cut `groups` to `goal` tokens: by size times age, so that long and old go before short and recent."""
        for group in groups:
            if not group.tidied:
                self._unwrap(group, scissors)
        excess = self.tokens(groups) - goal
        for group in groups:
            if excess > 0 and self._sizes[group] > CLIPPED:
                for entry in group.words:
                    scissors.clip_lead_in(entry, excess)
                excess -= self._measure_again(group)
        for group, cut in self._ranked(groups, scissors, drops):
            if excess <= 0 or scissors.done:
                return
            cut(excess)
            excess -= self._measure_again(group)

    def _ranked(self, groups: list[MessageGroup], scissors: Scissors, drops: bool) -> list[tuple[MessageGroup, _Cut]]:
        """A long message is in it twice: to be clipped, and with its clipped size to be dropped."""
        candidates: list[tuple[int, MessageGroup, _Cut]] = []
        for group in groups:
            age = self._age(group)
            tokens = self._sizes[group] - self._history.draft.usual_gap
            if tokens > CLIPPED:
                candidates.append((tokens * age, group, partial(self._clip, group, scissors)))
            if drops and group is not self._history.first_turn:
                candidates.append((min(tokens, CLIPPED) * age, group, partial(self._drop, group, scissors)))
        candidates.sort(key=lambda candidate: -candidate[0])
        return [(group, cut) for _, group, cut in candidates]

    def _unwrap(self, group: MessageGroup, scissors: Scissors) -> None:
        """Even a recent turn loses its wrappers before anything that was typed is cut."""
        for entry in group.words:
            scissors.edit(entry, "reminders", edits.without_wrappers)
        self._measure_again(group)

    def _measure_again(self, group: MessageGroup) -> int:
        """Gives the tokens that it has lost since."""
        before = self._sizes[group]
        self._sizes[group] = self._measure(group)
        return before - self._sizes[group]

    def _age(self, group: MessageGroup) -> int:
        """The first turn is most often the task, so it doesn't age."""
        if group is self._history.first_turn:
            return 1
        return self._history.round - group.round + 1

    def _measure(self, group: MessageGroup) -> int:
        """With the gap that may come to stand beside it."""
        if group.dropped:
            return 0
        tokens = group.cuttable_tokens if group.is_turn else self._history.state.tokens_in(group)
        return tokens + self._history.draft.usual_gap

    def _clip(self, group: MessageGroup, scissors: Scissors, excess: int) -> None:
        entries = group.cuttable if group.is_turn else group.words
        scissors.clip(entries, least=max(CLIPPED, sum(entry.tokens for entry in entries) - excess))

    def _drop(self, group: MessageGroup, scissors: Scissors, _: int) -> None:
        history = self._history
        steps = [step for step in self._answered_by.get(group, ()) if not step.dropped]
        if any(history.is_recent(step) or history.state.tokens_in(step) for step in steps):
            return
        for step in steps:
            scissors.drop(step)
        if all(step.dropped for step in steps):
            scissors.drop(group)
