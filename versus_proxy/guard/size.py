"""A prompt's size with its source, and the corrections that Ollama's own counts have taught us."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, Self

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

    def covering(self, ours: int, actual: int) -> "Margin":
        share = min(1.0, (actual - ours - FIXED_MISS) / max(ours, 1))
        ratio = max(self.ratio, math.ceil(share * RATIO_STEPS) / RATIO_STEPS)
        return Margin(ratio, max(self.extra, actual - Margin(ratio).add(ours)))


@dataclass(frozen=True, slots=True)
class Corrections:
    """What we have learned of one model. A margin for each method keeps a rough count's miss off an exact one."""

    margins: dict[Method, Margin] = field(default_factory=dict)
    image_tokens: int = 0
    rule: str | None = None

    def margin(self, method: Method) -> Margin:
        return self.margins.get(method, Margin())

    def covering(self, size: PromptSize, actual: int, *, images: int = 0, image_tokens: int = 0) -> Self:
        if images:
            return replace(self, image_tokens=image_tokens + math.ceil((actual - size.tokens) / images))
        margin = self.margin(size.method).covering(size.uncorrected, actual)
        return replace(self, margins=self.margins | {size.method: margin})
