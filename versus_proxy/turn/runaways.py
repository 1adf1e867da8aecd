"""Notices a generation that runs away: in a loop, or in a thought that leaves no room to act."""

import re
from dataclasses import dataclass

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Said
from versus_proxy.guard.decisions import Fitted
from versus_proxy.settings import Policy
from versus_proxy.turn.faults import REMEDIES

# All lengths are in characters.
CHECK_EVERY = 128
SMALLEST_SPAN = 1024
LARGEST_SPAN = 2**20
# However long a stretch is, it must come this often running.
REPEATS = 4

# A quarter of the room is kept to act in, within these bounds, but never more than half.
LEAST_TO_ACT = 320
MOST_TO_ACT = 2048
# For a model that starts to think again when its thought has been closed.
SECOND_THOUGHT = 256


@dataclass(frozen=True, slots=True)
class Patience:
    """How long a cycle may run: `rounds` repeats, but at least `least` and at most `most` characters."""

    rounds: int
    least: int
    most: int

    def limit(self, period: int) -> int:
        return min(max(self.rounds * period, self.least), self.most)


class CycleDetector:
    """Says when a cycle has outlasted each of its patiences. Each character costs a logarithmic time."""

    def __init__(self, *patiences: Patience) -> None:
        # The length of the cycle that was found, without its first round.
        self.repeated = 0
        self._patiences = patiences
        self._text = ""
        self._pending = ""
        self._checks = 0

    def feed(self, text: str) -> bool:
        self._pending += text
        if len(self._pending) < CHECK_EVERY:
            return False
        self._text = self._text[-LARGEST_SPAN:] + self._pending
        self._pending = ""
        self._checks += 1
        # What repeats within one chunk is already written, and stopping it would save nothing.
        return self._is_cycle(at_least=2 * len(text))

    def _is_cycle(self, at_least: int) -> bool:
        span, every = SMALLEST_SPAN, 1
        # A span twice as long is looked at half as often.
        while span <= len(self._text) and self._checks % every == 0:
            if period := _period(self._text[-span:]):
                limit = max(patience.limit(period) for patience in self._patiences)
                length = max(limit, REPEATS * period, at_least)
                tail = self._text[-length:]
                if len(tail) == length and tail[period:] == tail[:-period]:
                    self.repeated = length - period
                    return True
            span *= 2
            every *= 2
        return False


def _period(text: str) -> int | None:
    """Find the length of the shortest stretch that the end of `text` repeats often enough."""
    longest = len(text) // REPEATS
    # `find` takes linear time on any text, and `rfind` doesn't.
    backwards = text[::-1]
    period = backwards.find(backwards[: len(text) - longest], 1)
    return period if period > 0 else None


IN_THINKING = Patience(rounds=100, least=4000, most=12_000)
IN_AN_ANSWER = Patience(rounds=500, least=8500, most=24_000)
MOST_WHEN_ASKED_FOR = 64_000
# Ollama ends a reply without a word after about 30 equal tokens. Its parsers may have kept some of them back.
SAME_TOKENS = 20
# The end of the user's message is where a request for repetition would be.
REQUEST_LIMIT = 2000

_COUNT = re.compile(r"(?<![\w.])(?:\d{1,2},\d{3}|\d{1,5})(?!\d)", re.ASCII)


class LoopWatch:
    """Gives each part of a reply to a detector with the patience that suits it."""

    def __init__(self, chat: Chat, *, is_on: bool) -> None:
        self._is_on = is_on
        # Data may well repeat itself, and is of no use in part.
        self._watches_answer = not chat.structured
        requests = (message.get("content", "") for message in reversed(chat.messages) if message.get("role") == "user")
        request = next(requests, "")[-REQUEST_LIMIT:]
        # Any number in it may say how often to repeat something.
        count = max((int(number.replace(",", "")) for number in _COUNT.findall(request)), default=0)
        asked_for = Patience(count + 1, 0, MOST_WHEN_ASKED_FOR)
        self.in_answer = False
        self._thinking = CycleDetector(IN_THINKING)
        self._answer = CycleDetector(IN_AN_ANSWER, asked_for)
        self._unseen = CycleDetector(IN_AN_ANSWER, asked_for)
        self._last_token = ""
        self._same_tokens = 0

    @property
    def ends_in_one_token(self) -> bool:
        return self._same_tokens >= SAME_TOKENS

    def without_loop(self, thinking: str) -> str:
        """Cut the repeats off a thought, since a model that reads its loop goes on with it."""
        return thinking[: len(thinking) - self._thinking.repeated]

    def feed(self, said: Said) -> bool:
        if not self._is_on:
            return False
        raw = "".join(token["token"] for token in said.logprobs)
        if written := raw or said.thinking + said.text:
            self._same_tokens = self._same_tokens + 1 if written.strip() == self._last_token else 1
            self._last_token = written.strip()
            self.in_answer = bool(said.text)
        if said.text:
            return self._watches_answer and self._answer.feed(said.text)
        if said.thinking:
            return self._thinking.feed(said.thinking)
        return self._unseen.feed(raw)


class ThoughtWatch:
    """Says when a thought has had its share of the reply's tokens."""

    def __init__(self, fitted: Fitted, policy: Policy, stops: int) -> None:
        """`stops` is how many thoughts this turn has stopped already."""
        self.can_be_stopped = stops < REMEDIES["long_thought"].retries and _can_act_on_a_thought(fitted)
        self._limit = _limit(fitted, policy) if self.can_be_stopped else None
        if self._limit and stops:
            self._limit = min(self._limit, SECOND_THOUGHT)
        self._count = fitted.sizer.counter.count
        self._chunks = 0
        self._counted = 0
        self._uncounted = ""

    @property
    def tokens(self) -> int:
        """The thought's size so far. A chunk is one token, unless the server drafts or joins them."""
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
    chat = fitted.request.chat
    if chat.route != "chat" or fitted.observed or chat.messages[-1].get("role") == "assistant":
        return False
    return not chat.structured or fitted.model.features.formats_without_thinking


def _limit(fitted: Fitted, policy: Policy) -> int | None:
    limits = [policy.thinking_budget, fitted.request.chat.thinking_budget]
    room = fitted.longest_reply
    to_act = min(max(room // 4, LEAST_TO_ACT), MOST_TO_ACT, room // 2)
    if policy.mends and to_act:
        limits.append(room - to_act)
    return min(filter(None, limits), default=None)
