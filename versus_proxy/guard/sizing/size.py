"""A prompt's size with its source, and the margin that is added to it."""

import math
from dataclasses import dataclass
from typing import Literal

Label = Literal["exact", "bound", "estimate"]
# parts: text plus cautious allowances. trimmed: text plus measured ones. rendered: Ollama's own prompt.
Method = Literal["parts", "trimmed", "rendered"]

# A miss this small is a fixed cost, such as a start token, and says nothing about longer prompts.
FIXED_MISS = 16
# A ratio is rounded up to one of this many steps, so that it seldom changes.
RATIO_STEPS = 200


@dataclass(frozen=True, slots=True)
class PromptSize:
    """How many tokens a prompt has, and how that was found."""

    tokens: int
    label: Label
    method: Method
    uncorrected: int


@dataclass(frozen=True, slots=True)
class Margin:
    """What is added to a count of ours to be sure that it isn't low."""

    ratio: float = 0.0
    extra: int = 0

    def add(self, tokens: int) -> int:
        return tokens + math.ceil(tokens * self.ratio) + self.extra

    def remove(self, tokens: int) -> int:
        return int((tokens - self.extra) / (1 + self.ratio))

    @classmethod
    def covering(cls, ours: int, actual: int) -> "Margin":
        share = min(1.0, max(0, actual - ours - FIXED_MISS) / max(ours, 1))
        ratio = math.ceil(share * RATIO_STEPS) / RATIO_STEPS
        return cls(ratio, max(0, actual - cls(ratio).add(ours)))

    def at_least(self, other: "Margin") -> "Margin":
        return Margin(max(self.ratio, other.ratio), max(self.extra, other.extra))

    def at_most(self, other: "Margin") -> "Margin":
        return Margin(min(self.ratio, other.ratio), min(self.extra, other.extra))


# One for each method keeps a rough miss off an exact count.
Margins = dict[Method, Margin]
