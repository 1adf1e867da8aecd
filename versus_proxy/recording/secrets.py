"""Replaces the matches of the user's patterns in text and in JSON values, in time linear in their size."""

import json
import re
import time
from collections.abc import Sequence
from typing import Any

import regex

from versus_proxy.recording.record import MASK
from versus_proxy.recording.reply_texts import JSON_STRING, edited, text_of, with_text

_STRING_OR_NUMBER = re.compile(rf"{JSON_STRING}|(?<=[:,\[ ])-?\d[\d.eE+-]*+(?=[,}}\]])")
ARGUMENT_KEYS = ("arguments", "input")
# How often JSON inside a string is unpacked.
DEEPEST_NESTING = 6

# What a search may take: over ten times what a pattern needs that doesn't backtrack.
SECONDS_PER_SEARCH = 1e-4
SECONDS_PER_CHARACTER = 1e-6
# What one search, and all searches of one exchange, may take beyond that.
SEARCH_GRACE_SECONDS = 0.5
EXCHANGE_GRACE_SECONDS = 3.0

Span = tuple[int, int]


class SlowMaskError(Exception):
    """The patterns have used up the time of one exchange."""


class Secrets:
    """Masks the texts of one exchange. A text that a pattern can't search in time is masked whole."""

    def __init__(self, patterns: Sequence[str]) -> None:
        # The patterns that ran out of time, counted from 1.
        self.too_slow: set[int] = set()
        # Unlike `re`, `regex` lets other threads run and can be stopped.
        self._patterns = [regex.compile(pattern) for pattern in patterns]
        self._seconds_left = EXCHANGE_GRACE_SECONDS
        # Most text comes twice, from the client and on to Ollama.
        self._masked: dict[str, str] = {}

    def value(self, value: Any) -> Any:
        """Mask any JSON value. A number with a match in it becomes the mask."""
        if isinstance(value, dict):
            return {self.text(key): self._entry(key, inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.value(inner) for inner in value]
        if isinstance(value, str):
            return self.text(value)
        if type(value) in (int, float) and self.is_in(str(value)):
            return MASK
        return value

    def arguments(self, value: Any) -> Any:
        """Mask a call's arguments. Some APIs write them as text, where a pattern can span a key and its value."""
        return self._with_keys(self.value(value))

    def is_in(self, text: str) -> bool:
        return self.text(text) != text

    def text(self, text: str, nesting: int = 0) -> str:
        if text not in self._masked:
            self._masked[text] = self._over_pieces([self._inside_json(text, nesting)])[0]
        return self._masked[text]

    def stream(self, pieces: list[str]) -> list[str]:
        """Mask the pieces of one streamed text. A mask goes in the piece where its secret starts."""
        if len(pieces) > 1:
            pieces = self._over_pieces(pieces)
        # Each piece is also masked alone, for events that repeat the whole text.
        pieces = [self.text(piece) for piece in pieces]
        whole = "".join(pieces)
        masked = self._inside_json(whole, nesting=0)
        if masked == whole:
            return pieces
        return [masked] + [""] * (len(pieces) - 1)

    def _entry(self, key: str, value: Any) -> Any:
        if key in ARGUMENT_KEYS and isinstance(value, dict):
            return self.arguments(value)
        return self.value(value)

    def _with_keys(self, value: Any, key: str | None = None) -> Any:
        if isinstance(value, dict):
            return {name: self._with_keys(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            return [self._with_keys(inner, key) for inner in value]
        if key is None:
            return value
        pairs = (json.dumps({key: value}, ensure_ascii=False, separators=(",", colon)) for colon in (":", ": "))
        return MASK if any(map(self._spans, pairs)) else value

    def _inside_json(self, text: str, nesting: int) -> str:
        """Mask inside JSON that stands in a string, whose escapes would get in a pattern's way."""
        if nesting >= DEEPEST_NESTING or not (text.startswith(("{", "[")) or "\\" in text):
            return text

        def masked(match: re.Match[str]) -> str:
            literal = match[0]
            if literal.startswith('"'):
                return with_text(literal, self.text(text_of(literal), nesting + 1))
            return f'"{MASK}"' if self.is_in(literal) else literal

        return _STRING_OR_NUMBER.sub(masked, text)

    def _over_pieces(self, pieces: list[str]) -> list[str]:
        return edited(pieces, [(start, end, MASK) for start, end in self._spans("".join(pieces))])

    def _spans(self, text: str) -> list[Span]:
        """Find all matches, in the order of their starts. They may overlap."""
        # Blanked, so that no pattern matches inside a mask.
        searched = text.replace(MASK, "\n" * len(MASK))
        if not searched.strip():
            return []
        allowed = SECONDS_PER_SEARCH + SECONDS_PER_CHARACTER * len(text)
        spans: list[Span] = []
        for number, pattern in enumerate(self._patterns, 1):
            started = time.thread_time()
            try:
                matches = pattern.finditer(searched, concurrent=True, timeout=allowed + SEARCH_GRACE_SECONDS)
                spans += [match.span() for match in matches if match[0].strip()]
            except (TimeoutError, MemoryError):
                self.too_slow.add(number)
                spans.append((0, len(text)))
            self._seconds_left += allowed - (time.thread_time() - started)
            if self._seconds_left < 0:
                self.too_slow.add(number)
                raise SlowMaskError
        return sorted(spans)
