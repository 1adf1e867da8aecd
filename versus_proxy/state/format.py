"""What the state files hold. Users have these on disk, so a changed form needs a converter."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator


@dataclass(frozen=True, slots=True)
class ServerDefault:
    tokens: Annotated[int, Field(ge=1)]
    # Seen on a model that was trained for no more, so the default may be larger.
    at_least: bool = False
    # By digest, the smaller window of a model for which Ollama ran out of memory.
    lowered: dict[str, Annotated[int, Field(ge=1)]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class StoredCorrections:
    """How the server's counts of one model differ from ours."""

    ratio: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0
    is_confirmed: bool = False
    # The split rule that the server really uses, where a release has found that out.
    rule: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_margins(cls, stored: Any) -> Any:
        """Convert the older form, which had a margin for each way of counting."""
        match stored:
            case {"margins": {"trimmed": {"ratio": ratio}}}:
                return stored | {"ratio": ratio, "is_confirmed": True}
            case {"margins": {"parts": {"ratio": ratio}}}:
                return stored | {"ratio": ratio}
        return stored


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
