"""Counts tokens, remembering recent texts because every turn repeats the whole history."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import FIFOCache

KEPT_COUNTS = 50_000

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
            tokens = self.tokenize(_as_ollama_reads(text))
        with self._writing:
            self._counts[key] = tokens
        return tokens

    def count_prompt(self, rendered: str) -> int:
        return self.added + self.count(rendered.removeprefix(self.stripped))


def estimate() -> TokenCounter:
    """For a model whose tokenizer is unknown. It errs high."""
    return TokenCounter("estimate", _estimated_tokens, exact=False, added=1)


def _estimated_tokens(text: str) -> int:
    extra_bytes = len(text.encode()) - len(text)
    return _SHORT_PIECE.subn("", text)[1] + extra_bytes // 2


def _as_ollama_reads(text: str) -> str:
    return text if text.isascii() else _HALF_CHARACTER.sub("\ufffd", text)
