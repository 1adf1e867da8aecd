"""A prompt's size with its provenance, and the corrections that Ollama's own counts have taught us."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, Self

Label = Literal["exact", "bound", "estimate"]
# parts: text plus cautious allowances. trimmed: text plus measured ones. rendered: Ollama's own prompt.
Method = Literal["parts", "trimmed", "rendered"]

# A miss this small is a fixed cost, such as a start token, and says nothing about longer prompts.
FIXED_MISS = 16


@dataclass(frozen=True, slots=True)
class Count:
    tokens: int
    label: Label
    method: Method
    uncorrected: int


@dataclass(frozen=True, slots=True)
class Margin:
    ratio: float = 0.0
    extra: int = 0

    def __post_init__(self) -> None:
        if not (0 <= self.ratio < math.inf and self.extra >= 0):
            raise ValueError("a margin can only add tokens")

    def add(self, tokens: int) -> int:
        return tokens + math.ceil(tokens * self.ratio) + self.extra

    def remove(self, tokens: int) -> int:
        return int((tokens - self.extra) / (1 + self.ratio))

    def covering(self, ours: int, actual: int) -> "Margin":
        share = min(1.0, (actual - ours - FIXED_MISS) / max(ours, 1))
        ratio = max(self.ratio, math.ceil(share * 200) / 200)
        return Margin(ratio, max(self.extra, actual - Margin(ratio).add(ours)))


@dataclass(frozen=True, slots=True)
class Corrections:
    """Each method has its own margin, so that a rough count's miss doesn't inflate an exact one."""

    margins: dict[Method, Margin] = field(default_factory=dict)
    image_tokens: int = 0
    rule: str | None = None

    def margin(self, method: Method) -> Margin:
        return self.margins.get(method, Margin())

    def covering(self, count: Count, actual: int, *, images: int = 0, image_tokens: int = 0) -> Self:
        if images:
            return replace(self, image_tokens=image_tokens + math.ceil((actual - count.tokens) / images))
        margin = self.margin(count.method).covering(count.uncorrected, actual)
        return replace(self, margins=self.margins | {count.method: margin})
