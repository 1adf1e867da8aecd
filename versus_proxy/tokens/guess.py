"""Counts for a model whose tokenizer we lack, from what the server counted of earlier prompts.

A text is measured twice: in pieces of ASCII, of which today's vocabularies have about a token for each, and in all its
other characters. Each measure has a weight in tokens, and a Kalman filter learns the two.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from versus_proxy.tokens.counter import ESTIMATE, TokenCounter

Pair = tuple[float, float]

# A tag, a word, a digit, a few marks, or a run of white space.
_ASCII_PIECE = re.compile(
    r"<\|?/?\w{1,20}\|?>|[ _.]?(?:[A-Z]?[a-z]{1,11}|[A-Z]{1,4})|\d| ?[!-/:-@\[-`{-~]{1,3}"
    r"|\n{1,2}|[ \t]{1,16}(?![^ \t])|\s",
    re.ASCII,
)
_MEASURES = (
    TokenCounter("pieces of ASCII", lambda text: _ASCII_PIECE.subn("", text)[1]),
    TokenCounter("further bytes of UTF-8", lambda text: len(text.encode()) - len(text)),
)

# By this share, a conversation's weights change from one prompt to the next.
DRIFT = 0.03
# By this share and this many tokens, one prompt may differ from the usual. So a short one teaches little.
NOISE = 0.07
NOISE_TOKENS = 20
# A weight is settled once it is known to within this share, which takes about three prompts.
SETTLED = 0.045
# No vocabulary packs more into a token.
LEAST_WEIGHTS = (0.5, 0.1)
DIGITS = 3


@dataclass(frozen=True, slots=True)
class Guess:
    """The defaults lie between Qwen's vocabulary and Gemma's."""

    weights: Pair = (1.0, 0.28)
    # The standard deviation of each weight.
    doubts: Pair = (0.12, 0.3)

    @classmethod
    def of(cls, figures: tuple[float, float, float, float] | None) -> "Guess":
        return cls(figures[:2], figures[2:]) if figures else cls()

    @property
    def figures(self) -> tuple[float, float, float, float]:
        """The form in which it is stored."""
        return (*self.weights, *self.doubts)

    def counter(self) -> TokenCounter:
        return TokenCounter(ESTIMATE, lambda text: round(self.tokens(measures_of(text))), exact=False)

    def tokens(self, measures: Pair) -> float:
        return self.weights[0] * measures[0] + self.weights[1] * measures[1]

    def lowest(self) -> "Guess":
        """Take each weight that isn't settled as low as it may well be."""
        first, second = (
            weight if doubt <= SETTLED * weight else max(least, weight - 2 * doubt)
            for weight, doubt, least in zip(self.weights, self.doubts, LEAST_WEIGHTS, strict=True)
        )
        return self if (first, second) == self.weights else Guess((first, second), (0, 0))

    def after(self, measures: Pair, counted: int) -> "Guess":
        """Learn that a prompt with these measures had `counted` tokens. The weight in more doubt moves more."""
        miss = counted - self.tokens(measures)
        variances = [self.doubts[at] ** 2 + (DRIFT * self.weights[at]) ** 2 * bool(measures[at]) for at in (0, 1)]
        parts = [variances[at] * measures[at] ** 2 for at in (0, 1)]
        total = sum(parts) + (NOISE * counted) ** 2 + NOISE_TOKENS**2
        weights = [self.weights[at] + miss * variances[at] * measures[at] / total for at in (0, 1)]
        doubts = [math.sqrt(variances[at] * (1 - parts[at] / total)) for at in (0, 1)]
        return Guess(_rounded(map(max, weights, LEAST_WEIGHTS)), _rounded(map(min, doubts, Guess().doubts)))

    def scaled(self, factor: float) -> "Guess":
        return Guess(_rounded(weight * factor for weight in self.weights), self.doubts)


def measures_of(text: str) -> Pair:
    return _MEASURES[0].count(text), _MEASURES[1].count(text)


def _rounded(pair: Iterable[float]) -> Pair:
    first, second = pair
    return round(first, DIGITS), round(second, DIGITS)
