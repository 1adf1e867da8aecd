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
from versus_proxy.trim.groups import Kind, Round, split_rounds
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
    trimmed = _walk(messages, History(costs, policy, frame, ceiling), limits, limits, 0)
    if tighter and trimmed.tokens > tighter.budget:
        return _walk(messages, History(costs, policy, frame, ceiling), limits, tighter, trimmed.settled)
    return trimmed


def _walk(messages: list[Message], history: History, limits: Limits, later_limits: Limits, later: int) -> Trimmed:
    """`later_limits` hold as well from the request with `later` messages on."""
    rounds = list(split_rounds(messages, history.policy))
    for_summary = bool(rounds) and _asks_for_summary(rounds[-1])
    last_turn = next((each.turn for each in reversed(rounds) if each.turn), None)
    draft = history.draft
    settled = 0
    for each in rounds:
        stop_if_abandoned()
        history.add(each)
        is_last = each is rounds[-1]
        if for_summary and not is_last:
            continue
        for now in (limits, later_limits) if each.end >= later and later_limits != limits else (limits,):
            untouchable = history.untouchable()
            limit = min(now.beside(untouchable), now.ceiling)
            if draft.total <= limit:
                continue
            if not is_last and untouchable > now.ceiling:
                # That request was refused, so nothing was cut for it.
                continue
            if history.latest_turn is not last_turn and history.is_crowded(limit):
                # A huge message displaced the user's earlier words only for as long as it was the latest.
                continue
            before = draft.total
            make_room(history, limit, for_summary=for_summary)
            if draft.total != before:
                settled = each.end
    return Trimmed(draft.messages(), draft.total, draft.untrimmed, draft.cuts(), settled)


def _asks_for_summary(last: Round) -> bool:
    typed = last.turn.of_kind(Kind.WORDS) if last.turn else []
    return any(wording.asks_for_summary(entry.text) for entry in typed)
