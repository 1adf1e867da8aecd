"""What the state files hold. Users have these on disk, so a field may be added but never renamed or removed."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field


@dataclass(frozen=True, slots=True)
class ServerDefault:
    tokens: Annotated[int, Field(ge=1)]
    # Seen on a model that was trained for no more, so the default may be larger.
    at_least: bool = False
    # By digest, the smaller window of a model for which Ollama ran out of memory.
    lowered: dict[str, Annotated[int, Field(ge=1)]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class StoredMargin:
    ratio: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0
    extra: Annotated[int, Field(ge=0)] = 0


Margins = dict[Literal["parts", "trimmed", "rendered"], StoredMargin]


@dataclass(frozen=True, slots=True)
class Miss:
    """The margins of one conversation: of any history whose first `messages` have the digest `mark`."""

    messages: Annotated[int, Field(ge=1)]
    mark: str
    margins: Margins
    # They come from a rejection, and are not lowered.
    firm: bool = False
    # Our own price for its images may be the cause.
    with_images: bool = False
    # While the history has fewer messages than this, the count of a prompt that was cut doesn't lower them.
    held_until: int = 0


@dataclass(frozen=True, slots=True)
class StoredCorrections:
    margins: Margins = field(default_factory=dict)
    # Older releases learned one price for every image. It is ignored.
    image_tokens: int = 0
    rule: str | None = None
    misses: list[Miss] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class PlantedHeads:
    """Digests of the system prompts and tools that a loaded model has a checkpoint for."""

    digests: list[str]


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
    # The calls that the model wrote, and those of them that had to be mended or asked for again.
    calls: int = 0
    mended: int = 0


@dataclass(frozen=True, slots=True)
class CommandUses:
    """For each run of one of our commands: until when it may have used a model."""

    until: dict[str, float]
