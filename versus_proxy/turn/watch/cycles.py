"""Finds an exact cycle at the end of a growing text."""

from dataclasses import dataclass

# All lengths are in characters.
CHECK_EVERY = 128
SMALLEST_SPAN = 1024
LARGEST_SPAN = 2**20
# However long a stretch is, it must come this often running.
REPEATS = 4


@dataclass(frozen=True, slots=True)
class Patience:
    """A cycle may run for so many rounds, but for no fewer and no more characters than these."""

    rounds: int
    least: int
    most: int

    def limit(self, period: int) -> int:
        return min(max(self.rounds * period, self.least), self.most)


class CycleDetector:
    """Says when a cycle has outlasted each of its patiences. Each character costs a logarithmic time."""

    def __init__(self, *patiences: Patience) -> None:
        # Of the cycle that was found: the length of all but its first round.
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
    """The length of the shortest stretch that the end of `text` repeats, if that is often enough."""
    longest = len(text) // REPEATS
    # `find` takes linear time on any text, and `rfind` doesn't.
    backwards = text[::-1]
    period = backwards.find(backwards[: len(text) - longest], 1)
    return period if period > 0 else None
