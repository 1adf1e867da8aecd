"""What the state files hold. Users have these on disk, so a field may be added but never renamed or removed."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field


@dataclass(frozen=True, slots=True)
class ServerDefault:
    tokens: Annotated[int, Field(ge=1)]
    # Seen on a model that was trained for no more, so the default may be larger.
    at_least: bool = False


@dataclass(frozen=True, slots=True)
class StoredMargin:
    ratio: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0
    extra: Annotated[int, Field(ge=0)] = 0


@dataclass(frozen=True, slots=True)
class StoredCorrections:
    margins: dict[Literal["parts", "trimmed", "rendered"], StoredMargin] = field(default_factory=dict)
    image_tokens: int = 0
    rule: str | None = None


@dataclass(frozen=True, slots=True)
class Evidence:
    task: str
    result: Literal["right", "wrong", "repeated"]
    detail: str


@dataclass(frozen=True, slots=True)
class Verdict:
    model: str
    digest: str
    verdict: Literal["capable", "unreliable", "collapsed"]
    evidence: list[Evidence]
