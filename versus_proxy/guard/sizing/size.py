"""A prompt's size with its source, and the corrections that Ollama's own counts have taught us."""

import math
from dataclasses import dataclass, field
from typing import Literal, get_args

Label = Literal["exact", "bound", "estimate"]
# parts: text plus cautious allowances. trimmed: text plus measured ones. rendered: Ollama's own prompt.
Method = Literal["parts", "trimmed", "rendered"]
METHODS: tuple[Method, ...] = get_args(Method)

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

    def covering(self, ours: int, actual: int) -> "Margin":
        share = min(1.0, (actual - ours - FIXED_MISS) / max(ours, 1))
        ratio = max(self.ratio, math.ceil(share * RATIO_STEPS) / RATIO_STEPS)
        return Margin(ratio, max(self.extra, actual - Margin(ratio).add(ours)))

    def at_least(self, other: "Margin") -> "Margin":
        return Margin(max(self.ratio, other.ratio), max(self.extra, other.extra))

    def at_most(self, other: "Margin") -> "Margin":
        return Margin(min(self.ratio, other.ratio), min(self.extra, other.extra))


@dataclass(frozen=True, slots=True)
class Corrections:
    """What we have learned that bears on one chat. A margin for each method keeps a rough miss off an exact count."""

    # For every chat with this model.
    margins: dict[Method, Margin] = field(default_factory=dict)
    rule: str | None = None
    # For this conversation, which has been counted too low.
    conversation: dict[Method, Margin] = field(default_factory=dict)
    # Whether those make up for our own price of its images.
    for_images: bool = False

    def margin(self, method: Method) -> Margin:
        return self.margins.get(method, Margin()).at_least(self.conversation.get(method, Margin()))
