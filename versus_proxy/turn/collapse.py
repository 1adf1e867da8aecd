"""Tells a model that has fallen into a cycle of words from one that is writing repetitive code or data."""

import re

# About 300 tokens of English.
WINDOW = 1600
CHECK_EVERY = 200
# A cycle of N characters has N different stretches of this length, however often it repeats.
STRETCH = 12
LONGEST_CYCLE = 250
# Of the characters that aren't spaces. Sentences stay above this, and lines of code below.
LETTER_SHARE = 0.85
LETTER_SHARE_BEYOND_ASCII = 0.6
FEW_WORDS = 3

_THINK_TAG = re.compile("</?think>")
_CODE = re.compile(r"[|{};=<\t]|\n  |,[^\s]")
_WORD = re.compile(r"[^\W\d_]+")
_FILLER = re.compile(r"null|none|nil|nan?|true|false|undefined|inf|unknown|[a-f]+|[acgt]+|(.)\1*", re.IGNORECASE)


class CollapseDetector:
    """Is fed a reply as it is written, and says when it has become a cycle."""

    def __init__(self, *, prose_only: bool = True) -> None:
        self._prose_only = prose_only
        self._tail = ""
        self._unchecked = 0

    def feed(self, text: str) -> bool:
        self._tail = (self._tail + text)[-WINDOW:]
        self._unchecked += len(text)
        if self._unchecked < CHECK_EVERY or len(self._tail) < WINDOW:
            return False
        self._unchecked = 0
        return _is_cycle(self._tail) and (not self._prose_only or _is_prose(self._tail))


def _is_cycle(text: str) -> bool:
    return len({text[at : at + STRETCH] for at in range(len(text) - STRETCH)}) <= LONGEST_CYCLE


def _is_prose(text: str) -> bool:
    # The window's edges fall anywhere, also inside a tag or a word.
    text = _THINK_TAG.sub("", text)[STRETCH:-STRETCH]
    if _CODE.search(text):
        return False
    found = _WORD.findall(text)
    words = set(found[1:-1] or found)
    if len(words) <= FEW_WORDS and any(map(_FILLER.fullmatch, words)):
        return False
    if len(words) == 1 and text.isascii():
        # One word, or none, with anything but spaces between is a list or encoded data.
        return text.replace(" ", "").isalpha() and (" " in text or text.islower())
    # Other scripts have marks and wide punctuation that don't count as letters.
    share = LETTER_SHARE if text.isascii() else LETTER_SHARE_BEYOND_ASCII
    return sum(map(len, found)) >= share * len("".join(text.split())) > 0
