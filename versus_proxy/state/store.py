"""Facts that outlive the process: one small JSON file each, replaced atomically.

They only save work, so a file that can't be read or written is a warning and never an error.
"""

import hashlib
import tempfile
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter
from structlog.typing import FilteringBoundLogger

T = TypeVar("T")

FORMAT = 1
NAME_LENGTH = 24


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
        """A fact that is still unknown is looked for again, because another process may have learned it."""
        if self._known.get(key) is None:
            self._known[key] = self.read(key)
        return self._known[key]

    def read(self, key: str) -> T | None:
        """What is on disk now, which another process may have written."""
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
