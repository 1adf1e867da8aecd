"""Fit a history into its budget, as a pure function of the history.

The walk replays the conversation request by request. Whenever one passes the budget it is cut well below it, so a
longer history meets the same cuts first, and Ollama's prompt cache holds until the next.
"""

from dataclasses import dataclass

from versus_proxy.chat import Message
from versus_proxy.history.steps import Step, read_steps
from versus_proxy.history.summaries import place_of_own_summary
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.tokens.stopping import stop_if_abandoned
from versus_proxy.trim.cuts import Cut
from versus_proxy.trim.cutting import make_room
from versus_proxy.trim.draft import Draft
from versus_proxy.trim.losses import cuts_in

# If what can't be cut leaves less of the budget than this, the rest may take some of the reply's room.
LEAST_ROOM = 256
# What the model had to read again stays this far below the ceiling, which leaves 1,024 tokens for the reply.
REREADING_MARGIN = 768


@dataclass(frozen=True, slots=True)
class Limits:
    budget: int
    # The most that a prompt may take when what can't be cut is over the budget.
    ceiling: int

    def limit_for(self, protected_tokens: int) -> int:
        """The budget; or, if the protected part leaves none of it, half of what remains to the ceiling."""
        if protected_tokens + LEAST_ROOM <= self.budget:
            return min(self.budget, self.ceiling)
        return min(max(self.budget, (protected_tokens + self.ceiling) // 2), self.ceiling)


@dataclass(frozen=True, slots=True)
class Trimmed:
    messages: list[Message]
    tokens: int
    untrimmed: int
    cuts: list[Cut]
    # How many messages the history had when it was last cut; 0 if never.
    settled: int


def walk(
    messages: list[Message], costs: TokenCosts, policy: Policy, frame: int, limits: Limits, tighter: Limits | None
) -> Trimmed:
    steps = read_steps(messages)

    def replay(tighter_from: int | None = None) -> Trimmed:
        draft = Draft(steps[0], place_of_own_summary(messages), costs, policy, frame)
        settled = 0
        for step in steps:
            stop_if_abandoned()
            if step is not steps[0]:
                draft.add(step)
            was_cut = _fit(draft, limits)
            if tighter and tighter_from is not None and _length_at(step) >= tighter_from:
                was_cut = _fit(draft, tighter) or was_cut
            if was_cut:
                settled = _length_at(step)
        return _result(draft, messages, frame, settled)

    trimmed = replay()
    return replay(tighter_from=trimmed.settled) if tighter and trimmed.tokens > tighter.budget else trimmed


def _fit(draft: Draft, limits: Limits) -> bool:
    """Gives whether it made a cut."""
    before = draft.total
    if before <= min(limits.budget, limits.ceiling):
        return False
    limit = stretched = limits.limit_for(draft.untouchable)
    read_again = sum([shown.tokens for shown in draft.shown if shown in draft.rereading.in_use])
    if 2 * read_again > draft.left_for_steps(limit):
        stretched = max(limit, limits.ceiling - REREADING_MARGIN)
    if before > stretched:
        make_room(draft, limit, stretched)
    return draft.total != before


def _length_at(step: Step) -> int:
    return step.entries[-1].position + 1 if step.entries else 0


def _result(draft: Draft, history: list[Message], frame: int, settled: int) -> Trimmed:
    costs = draft.costs
    untrimmed = frame + sum([sum(step.original_sizes.values()) for step in draft.steps])
    chosen = draft.shelves.choose(now=settled)
    cuts = cuts_in(draft, chosen) if settled else []
    if not cuts:
        return Trimmed(history, untrimmed, untrimmed, [], 0)
    messages = draft.messages(chosen)
    return Trimmed(messages, frame + sum(map(costs.message, messages)), untrimmed, cuts, settled)
