"""Counts tokens, remembering recent texts because every turn repeats the whole history."""

import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cachetools import FIFOCache

from versus_proxy.chat.threads import stop_if_abandoned

# The name of a counter that has no tokenizer.
ESTIMATE = "estimate"
KEPT_COUNTS = 50_000
# A tokenizer takes a hundred times a text's size in memory, and can't be stopped, so it gets this much at a time.
SLICE_CHARACTERS = 64 * 1024
# Under every split rule, a word starts at a letter that follows a line break, and at a lone space before a letter.
_LAST_BOUNDARY = re.compile(r".*(?:\n(?=[A-Za-z])|[A-Za-z](?= [A-Za-z]))", re.DOTALL)
_LEAD_IN = "a\n"

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
# What even a small vocabulary has one token for. Anything else is taken as a token per character.
_SHORT_PIECE = re.compile(r" ?[A-Z]?[a-z]{1,4}| ?[A-Z]{1,2}| {1,4}|[\s\S]")


class TokenizerError(Exception):
    """No tokenizer can be made from what was given."""


@dataclass(eq=False, slots=True)
class TokenCounter:
    """Counts the tokens of a text, and remembers the result."""

    name: str
    tokenize: Callable[[str], int]
    exact: bool = True
    # The split rule, for a tokenizer that could be built with another.
    rule: str | None = None
    # Start and end tokens that Ollama puts around every prompt.
    added: int = 0
    # A start token that Ollama takes off the prompt before it adds its own.
    stripped: str = ""
    _counts: FIFOCache[tuple[int, int], int] = field(default_factory=lambda: FIFOCache(KEPT_COUNTS), repr=False)
    # Several threads count at once. Reading a FIFO cache changes nothing, so only writing needs this.
    _writing: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def count(self, text: str) -> int:
        # Keyed by hash, so that no prompt text stays in memory.
        key = (len(text), hash(text))
        try:
            return self._counts[key]
        except KeyError:
            tokens = self._count_in_slices(text)
        with self._writing:
            self._counts[key] = tokens
        return tokens

    def count_prompt(self, rendered: str) -> int:
        return self.added + self.count(rendered.removeprefix(self.stripped))

    def _count_in_slices(self, text: str) -> int:
        tokens = 0
        lead_in = ""
        for piece in _slices(text):
            stop_if_abandoned()
            tokens += self.tokenize(lead_in + _as_ollama_reads(piece))
            if lead_in:
                tokens -= self.tokenize(lead_in)
            # Some tokenizers put a space before a text, which a later slice must not get.
            lead_in = _LEAD_IN
        return tokens


def _slices(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > SLICE_CHARACTERS:
        limit = start + SLICE_CHARACTERS
        boundary = _LAST_BOUNDARY.match(text, limit - SLICE_CHARACTERS // 8, limit)
        end = boundary.end() if boundary else limit
        yield text[start:end]
        start = end
    yield text[start:]


def estimate() -> TokenCounter:
    """Make a counter for a model whose tokenizer is unknown. It errs high."""
    return TokenCounter(ESTIMATE, _estimated_tokens, exact=False, added=1)


def _estimated_tokens(text: str) -> int:
    extra_bytes = len(text.encode()) - len(text)
    return _SHORT_PIECE.subn("", text)[1] + extra_bytes // 2


def _as_ollama_reads(text: str) -> str:
    return text if text.isascii() else _HALF_CHARACTER.sub("\ufffd", text)
