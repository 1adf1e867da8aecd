"""Fits a history into its budget, as a pure function of the history.

The walk replays the conversation request by request. Whenever one passes the budget it is cut well below it, so a
longer history meets the same cuts first, and the server's prompt cache holds until the next.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise

from versus_proxy.chat import Message
from versus_proxy.chat.threads import stop_if_abandoned
from versus_proxy.history.steps import History, Step
from versus_proxy.history.summaries import place_of_own_summary
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.cutting import Limits, cut, room_for
from versus_proxy.trim.draft import Draft, hides_thinking
from versus_proxy.trim.losses import Cut, Losses


@dataclass(frozen=True, slots=True)
class Trimmed:
    messages: list[Message]
    tokens: int
    untrimmed: int
    cuts: list[Cut]
    # How many messages the history had when it was last cut; 0 if never.
    settled: int


@dataclass(frozen=True, slots=True)
class Frames:
    """The size of all that the prompt holds besides its messages. It grows when a client loads a tool."""

    now: int
    # What the replay charges at the start, and from each position on. The last of these is at least `now`.
    first: int
    later: Mapping[int, int] = field(default_factory=dict)


def walk(
    history: History, costs: TokenCosts, policy: Policy, frames: Frames, limits: Limits, tighter: Limits | None
) -> Trimmed:
    messages, steps = history.messages, history.steps
    # A request for a summary comes once, so it may use all of the budget.
    is_summary = history.asks_for_summary
    start = _length_at(steps[-1]) if is_summary else _fresh_start(steps, costs, limits.budget - frames.first)

    def replay(tighter_from: int | None = None) -> Trimmed:
        draft = Draft(steps[0], place_of_own_summary(messages), costs, policy, frames.first, limits.budget)
        frame, settled = frames.first, 0
        for step in steps:
            stop_if_abandoned()
            if step is not steps[0]:
                draft.add(step)
            for entry in step.entries if frames.later else ():
                draft.fixed += frames.later.get(entry.position, frame) - frame
                frame = frames.later.get(entry.position, frame)
            length = _length_at(step)
            is_tighter = tighter_from is not None and length >= tighter_from
            for within in (limits, tighter if is_tighter else None) if length >= start else ():
                if within and draft.total > within.budget and draft.total > (room := room_for(draft, within)).stretched:
                    cut(draft, room, fills=is_summary)
                    settled = length
        return _result(draft, messages, policy, frames.now, settled)

    trimmed = replay()
    return replay(tighter_from=trimmed.settled) if tighter and trimmed.tokens > tighter.budget else trimmed


def _fresh_start(steps: list[Step], costs: TokenCosts, budget: int) -> int:
    """Find the last message after which the template drops the thinking of a long task.

    The server reads that task again anyway, and earlier cuts made room for thinking that is no longer shown.
    """
    if costs.allowance.thinking != "latest":
        return 0
    room = budget - sum([costs.message(entry.message) for entry in steps[0].entries])
    ends = [number for number, step in enumerate(steps) if number and hides_thinking(step, costs)]
    for before, last in reversed(list(pairwise([0, *ends]))):
        task = [entry.message for step in steps[before + 1 : last + 1] for entry in step.entries]
        since_a_thought = list(dropwhile(lambda message: not message.get("thinking"), task))
        if 2 * sum(map(costs.message, since_a_thought)) > max(0, room):
            return _length_at(steps[last])
    return 0


def _length_at(step: Step) -> int:
    return step.entries[-1].position + 1 if step.entries else 0


def _result(draft: Draft, history: list[Message], policy: Policy, frame: int, settled: int) -> Trimmed:
    costs = draft.costs
    untrimmed = frame + draft.untrimmed
    chosen = draft.choose()
    cuts = Losses(draft, chosen, policy).cuts() if settled else []
    if not cuts:
        return Trimmed(history, untrimmed, untrimmed, [], 0)
    messages = draft.messages(chosen)
    return Trimmed(messages, frame + costs.history(messages), untrimmed, cuts, settled)
