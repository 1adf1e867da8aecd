"""Fit a history into its budget, as a pure function of the history.

The walk replays the conversation request by request. Whenever one passes the budget it is cut well below it, so a
longer history meets the same cuts first, and Ollama's prompt cache holds until the next.
"""

from dataclasses import dataclass

from versus_proxy.chat import Message
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.tokens.stopping import stop_if_abandoned
from versus_proxy.trim import wording
from versus_proxy.trim.cuts import Cut
from versus_proxy.trim.cutting import make_room
from versus_proxy.trim.groups import Round, split_rounds
from versus_proxy.trim.history import History

# If what can't be cut leaves less of the budget than this, the rest may take some of the reply's room.
LEAST_ROOM = 256


@dataclass(frozen=True, slots=True)
class Limits:
    budget: int
    # The most that a prompt may take when what can't be cut is over the budget.
    ceiling: int

    def beside(self, untouchable: int) -> int:
        """The budget; or, if the untouchable part leaves none of it, half of what remains to the ceiling."""
        if untouchable + LEAST_ROOM <= self.budget:
            return self.budget
        return max(self.budget, untouchable, (untouchable + self.ceiling) // 2)


@dataclass(frozen=True, slots=True)
class Trimmed:
    messages: list[Message]
    tokens: int
    untrimmed: int
    cuts: list[Cut]
    # How many messages the history had when it was last cut; 0 if never.
    settled: int


def trim(
    messages: list[Message],
    costs: TokenCosts,
    policy: Policy,
    *,
    frame: int,
    budget: int,
    ceiling: int,
    tighter: Limits | None = None,
) -> Trimmed:
    """The result is over `budget` only if what can't be cut is, and over `ceiling` only if it must be.

    A result that is over the `tighter` limits is cut further, and the cuts that it already had stay where they are.
    """
    limits = Limits(budget, ceiling)
    trimmed = _Walk(messages, costs, policy, frame, limits).run()
    if tighter and trimmed.tokens > tighter.budget:
        return _Walk(messages, costs, policy, frame, limits).run(tighter, tighter_from=trimmed.settled)
    return trimmed


class _Walk:
    """Replays a history once, and cuts wherever a request was over its limit."""

    def __init__(self, messages: list[Message], costs: TokenCosts, policy: Policy, frame: int, limits: Limits) -> None:
        self._limits = limits
        self._history = History(costs, policy, frame, limits.ceiling)
        self._rounds = list(split_rounds(messages, policy))
        self._for_summary = bool(self._rounds) and _asks_for_summary(self._rounds[-1])
        self._last_turn = next((each.turn for each in reversed(self._rounds) if each.turn), None)
        self._settled = 0

    def run(self, tighter: Limits | None = None, tighter_from: int = 0) -> Trimmed:
        """`tighter` holds as well, from the request with `tighter_from` messages on."""
        for each in self._rounds:
            stop_if_abandoned()
            self._history.add(each)
            self._fit(each, self._limits)
            if tighter and each.end >= tighter_from:
                self._fit(each, tighter)
        draft = self._history.draft
        return Trimmed(draft.messages(), draft.total, draft.untrimmed, draft.cuts(), self._settled)

    def _fit(self, request: Round, limits: Limits) -> None:
        history = self._history
        limit = min(limits.beside(history.untouchable()), limits.ceiling)
        before = history.draft.total
        if before <= limit:
            return
        if request is not self._rounds[-1] and self._leaves_no_trace(limits, limit):
            return
        make_room(history, limit, for_summary=self._for_summary)
        if history.draft.total != before:
            self._settled = request.end

    def _leaves_no_trace(self, limits: Limits, limit: int) -> bool:
        """Whether an earlier request's cuts are left out of the replay."""
        history = self._history
        was_refused = history.untouchable() > limits.ceiling
        # A huge turn displaces the user's earlier words only for as long as it is the latest.
        was_crowded = history.latest_turn is not self._last_turn and history.is_crowded(limit)
        return self._for_summary or was_refused or was_crowded


def _asks_for_summary(last: Round) -> bool:
    typed = last.turn.words if last.turn else []
    return any(wording.asks_for_summary(entry.text) for entry in typed)
