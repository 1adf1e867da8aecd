"""A prompt's size, and the margin that is added to it."""

import math
from dataclasses import dataclass
from typing import Literal

Label = Literal["exact", "bound", "estimate"]
# "bound" adds cautious allowances for the template, "trimmed" adds measured ones, and "rendered" needs none.
Method = Literal["bound", "trimmed", "rendered"]


@dataclass(frozen=True, slots=True)
class PromptSize:
    """How many tokens a prompt has, with the margin, and how that was found."""

    tokens: int
    label: Label
    method: Method
    without_margin: int


@dataclass(frozen=True, slots=True)
class Margin:
    """The share that is added to a model's counts, since the server has counted more than we did."""

    ratio: float = 0.0
    # An unconfirmed margin is added only to bounds, so it makes us count exactly sooner and cuts nothing.
    is_confirmed: bool = False

    def add(self, tokens: int) -> int:
        return tokens + math.ceil(tokens * self.ratio)

    def remove(self, tokens: int) -> int:
        return int(tokens / (1 + self.ratio))
