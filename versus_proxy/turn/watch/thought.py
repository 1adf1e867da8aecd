"""Says when a thought has had its share of the reply's tokens."""

from collections.abc import Sequence

from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.mending import mends
from versus_proxy.settings import Policy
from versus_proxy.turn.faults import Fault

# A quarter of the room is kept to act in, within these bounds, but never more than half.
LEAST_TO_ACT = 320
MOST_TO_ACT = 2048
# For a model that starts to think again when its thought has been closed.
SECOND_THOUGHT = 256
# Once by closing the thought, and once by turning thinking off.
MOST_STOPS = 2


class ThoughtWatch:
    """Counts one generation's thinking."""

    def __init__(self, fitted: Fitted, policy: Policy, earlier: Sequence[Fault]) -> None:
        stops = sum(bool(fault.thought) for fault in earlier)
        self.can_be_stopped = stops < MOST_STOPS and _can_act_on_a_thought(fitted)
        self._limit = _limit(fitted, policy) if self.can_be_stopped else None
        if self._limit and stops:
            self._limit = min(self._limit, SECOND_THOUGHT)
        self._count = fitted.sizer.counter.count
        self._chunks = 0
        self._counted = 0
        self._uncounted = ""

    @property
    def tokens(self) -> int:
        """A chunk is one token, unless the server drafts or joins them."""
        return max(self._chunks, self._counted)

    def feed(self, thinking: str) -> bool:
        if not self._limit:
            return False
        self._chunks += 1
        self._uncounted += thinking
        # Hardly a token is shorter than a character, so until then there is no need to count.
        if self._counted + len(self._uncounted) >= self._limit:
            self._counted += self._count(self._uncounted)
            self._uncounted = ""
        return self.tokens >= self._limit


def _can_act_on_a_thought(fitted: Fitted) -> bool:
    chat = fitted.asked
    if chat.route != "chat" or fitted.observed or chat.messages[-1].get("role") == "assistant":
        return False
    return not chat.structured or fitted.model.features.formats_without_thinking


def _limit(fitted: Fitted, policy: Policy) -> int | None:
    limits = [policy.thinking_budget, fitted.asked.thinking_budget]
    room = min(fitted.room, fitted.budget.reply_limit or fitted.room)
    to_act = min(max(room // 4, LEAST_TO_ACT), MOST_TO_ACT, room // 2)
    if mends(policy) and to_act:
        limits.append(room - to_act)
    return min(filter(None, limits), default=None)
