"""Tells a model that has fallen into a cycle from one whose output is meant to repeat."""

import re
import unicodedata

# All lengths are in characters.
CHECK_EVERY = 128
SMALLEST_SPAN = 1024
LARGEST_SPAN = 2**20
# Text is a cycle when the same stretch has come this often running, and for as long as the limits below ask.
REPEATS = 4
THINKING_LIMIT = 1000
THINKING_DATA_LIMIT = 4000
PROSE_LIMIT = 2400
# Labels, tables, code and whatever the user asked to have repeated get this many rounds, within these bounds.
DATA_REPEATS = 500
DATA_LIMITS = (8500, 16000)

# A line of prose has at least this many words, and this share of letters among what isn't a space.
SENTENCE_WORDS = 4
LETTER_SHARE = 0.6
# A cycle of one line up to this length is an item of a list.
ITEM_LENGTH = 80
# A long run of no more different words than this is a collapse in whatever order they come.
BABBLE_WORDS = 4

_CODE = re.compile(r"[|{}\t]|</?(?!think>)\w+>|,[^\s\d]|;\s*$|^\s*[\w.]+(?: ?[-+]?= |\()", re.MULTILINE)
_FILLER = re.compile(r"null|none|nil|nan?|true|false|undefined|inf|unknown|[a-f]+|[acgt]+|(.)\1*", re.IGNORECASE)
_COUNT = re.compile(r"(?<![\w.])(?:\d{1,2},\d{3}|\d{1,5})(?!\d)", re.ASCII)
_COUNT_IN_WORDS = re.compile(r"(?:ty|ten|teen|dozen|hundred|thousand) times\b|[十百千][次遍回]", re.IGNORECASE)


class CycleDetector:
    """Finds an exact cycle of any length at the end of a growing text. Each character costs a logarithmic time."""

    def __init__(self, *, quick: bool = False, data_only: bool = False, request: str = "") -> None:
        """`quick` is for thinking, where nobody asked for repetition. `request` is what the user last said."""
        self._quick = quick
        self._data_only = data_only
        self._request = request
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
        return self._is_babble() or self._is_cycle(at_least=2 * len(text))

    def _is_cycle(self, at_least: int) -> bool:
        span, every = SMALLEST_SPAN, 1
        # A span twice as long is looked at half as often.
        while span <= len(self._text) and self._checks % every == 0:
            if period := _period(self._text[-span:]):
                length = max(self._limit(self._text[-period:]), REPEATS * period, at_least)
                tail = self._text[-length:]
                if len(tail) == length and tail[period:] == tail[:-period]:
                    return True
            span *= 2
            every *= 2
        return False

    def _limit(self, cycle: str) -> int:
        if self._quick:
            return THINKING_LIMIT if _has_words(cycle) else THINKING_DATA_LIMIT
        if not self._data_only and _is_prose(cycle) and not self._was_asked_for(cycle):
            return PROSE_LIMIT
        least, most = DATA_LIMITS
        asked = max(self._counts(), default=0) + 1
        by_rounds = min(max(DATA_REPEATS * len(cycle), least), most)
        return max(by_rounds, min(asked * len(cycle), REPEATS * most))

    def _was_asked_for(self, cycle: str) -> bool:
        return self._asks_for(max(PROSE_LIMIT // len(cycle), REPEATS))

    def _asks_for(self, rounds: int) -> bool:
        return any(count >= rounds for count in self._counts()) or bool(_COUNT_IN_WORDS.search(self._request))

    def _counts(self) -> list[int]:
        """The numbers in the request, any of which may say how often to repeat something."""
        return [int(number.replace(",", "")) for number in _COUNT.findall(self._request)]

    def _is_babble(self) -> bool:
        if self._data_only or len(self._text) < PROSE_LIMIT:
            return False
        tail = self._text[-PROSE_LIMIT:]
        if "\n" in tail:
            return False
        words = set(tail.split(" ")[1:-1])
        if not 1 < len(words) <= BABBLE_WORDS or _period(tail) or self._asks_for(tail.count(" ")):
            return False
        return all(word.isalpha() and not _FILLER.fullmatch(word) for word in words)


def _period(text: str) -> int | None:
    """The length of the shortest stretch that the end of `text` repeats, if that is often enough."""
    longest = len(text) // REPEATS
    # `find` takes linear time on any text, and `rfind` doesn't.
    backwards = text[::-1]
    period = backwards.find(backwards[: len(text) - longest], 1)
    return period if period > 0 else None


def _has_words(cycle: str) -> bool:
    # The cycle may start in the middle of a word, so take the whole words of several rounds.
    words = re.findall(r"\w+", cycle * REPEATS)[1:-1] or re.findall(r"\w+", cycle)
    if all(_FILLER.fullmatch(word) or word.isdigit() for word in words) and cycle.isascii():
        return False
    return _letter_share(cycle) >= LETTER_SHARE


def _is_prose(cycle: str) -> bool:
    if not _has_words(cycle):
        return False
    if "\n" not in cycle:
        is_item = cycle.isascii() and len(cycle.split()) < 3 and not cycle.replace(" ", "").isalpha()
        return not is_item and not _CODE.search(cycle * 2) and not (cycle.isupper() and cycle.isascii())
    if cycle.count("\n") == 1 and len(cycle) <= ITEM_LENGTH:
        return False
    whole_lines = (cycle * 2).split("\n")[1:-1]
    return any(_word_count(line) >= SENTENCE_WORDS and not _CODE.search(line) for line in whole_lines)


def _word_count(line: str) -> int:
    """Scripts that are written without spaces have about two wide characters to a word."""
    wide = sum(unicodedata.east_asian_width(character) == "W" for character in line)
    return max(len(line.split()), wide // 2)


def _letter_share(text: str) -> float:
    # Many scripts write their vowels as marks.
    kinds = [unicodedata.category(character)[0] for character in text if not character.isspace()]
    return (kinds.count("L") + kinds.count("M")) / max(1, len(kinds))
