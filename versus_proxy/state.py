"""The state folder: facts that outlive the process, in one small JSON file each.

Users have these files on disk, so a changed form needs a converter. The facts only save work, so a file that can't be
read or written is a warning and never an error.
"""

import hashlib
import tempfile
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field, TypeAdapter, model_validator
from structlog.typing import FilteringBoundLogger

T = TypeVar("T")
_Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]

FORMAT = 1
NAME_LENGTH = 24

__all__ = ["StateFolder"]


@dataclass(frozen=True, slots=True)
class ServerDefault:
    tokens: Annotated[int, Field(ge=1)]
    # Seen on a model that was trained for no more, so the default may be larger.
    at_least: bool = False
    # The smaller window of each model for which Ollama ran out of memory, by digest.
    lowered: dict[str, Annotated[int, Field(ge=1)]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class StoredCorrections:
    """How the server's counts of one model differ from ours."""

    ratio: _Share = 0.0
    is_confirmed: bool = False
    # The split rule that the server really uses, where a release has found that out.
    rule: str | None = None
    # For a model with no tokenizer: the two weights of its guess, and then the doubt of each.
    guess: tuple[_Share, _Share, _Share, _Share] | None = None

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
    """When each run of one of our commands may last have used a model."""

    until: dict[str, float]


@dataclass(frozen=True, slots=True)
class _Entry(Generic[T]):
    format: int
    value: T


class Store(Generic[T]):
    """Keeps one kind of fact by key, in memory and in a folder."""

    def __init__(self, folder: Path, kind: type[T], log: FilteringBoundLogger) -> None:
        self._folder = folder
        self._kind = kind
        self._log = log
        self._known: dict[str, T | None] = {}
        self._unreadable: set[Path] = set()

    @cached_property
    def _codec(self) -> TypeAdapter[_Entry[T]]:
        return TypeAdapter(_Entry[self._kind])  # type: ignore[name-defined]

    def get(self, key: str) -> T | None:
        """Return a fact from memory.

        An unknown one is looked for on disk, since another process may have learned it.
        """
        if self._known.get(key) is None:
            self._known[key] = self.read(key)
        return self._known[key]

    def read(self, key: str) -> T | None:
        """Read a fact from disk, where another process may have changed it."""
        path = self._path(key)
        try:
            entry = self._codec.validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            if path not in self._unreadable:
                self._unreadable.add(path)
                self._log.warning(
                    "ignoring a state file that can't be read", file=str(path), error=type(error).__name__
                )
            return None
        return entry.value if entry.format == FORMAT else None

    def put(self, key: str, value: T) -> None:
        if self.get(key) == value:
            return
        self._known[key] = value
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".part", delete=False) as part:
                part.write(self._codec.dump_json(_Entry(FORMAT, value)))
            Path(part.name).replace(self._path(key))
        except OSError as error:
            self._log.warning("can't save what was learned", folder=str(self._folder), error=error.strerror)

    def _path(self, key: str) -> Path:
        return _file_in(self._folder, key)


@lru_cache
def _file_in(folder: Path, key: str) -> Path:
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
    return folder / f"{digest[:NAME_LENGTH]}.json"


class StateFolder:
    """One store for each kind of fact."""

    def __init__(self, folder: Path, log: FilteringBoundLogger) -> None:
        # By Ollama's address, and for an MLX model also by its name.
        self.windows = Store(folder / "windows", ServerDefault, log)
        # By digest, Ollama version and tokenizer setting.
        self.corrections = Store(folder / "corrections", StoredCorrections, log)
        # By Ollama's address and the model's weights.
        self.checkpoints = Store(folder / "checkpoints", PlantedHeads, log)
        self.commands = Store(folder / "commands", CommandUses, log)
        # By digest, so that a re-pulled model counts as unprobed.
        self.verdicts = Store(folder / "verdicts", Verdict, log)
