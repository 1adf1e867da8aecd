"""Puts what one test has recorded into its recording, which other tests may be adding to at the same time."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock

from versus_proxy.recording.format import SUFFIX, FileWriter, Recording
from versus_proxy.recording.record import Record


def keep(scratch: Path, path: Path, *, replacing: bool, test: str | None) -> None:
    """Add the records in `scratch` to `path`. With `replacing`, those of `test` go, or all if no test is named."""
    made = [record for file in sorted(scratch.glob(f"*{SUFFIX}")) for record in Recording(file)]
    # An Ollama that failed must not fail later runs. A refusal is worth keeping.
    new = [record for record in made if record.ending != "error" or record.response.status == HTTPStatus.BAD_REQUEST]
    if not new:
        return

    path.parent.mkdir(parents=True, exist_ok=True)
    with _lock_for(path):
        if replacing and len(new) < len(made) and _has_records_of(path, test):
            return
        earlier: list[Record] = []
        if path.exists() and (test or not replacing):
            earlier = [record for record in Recording(path) if not (replacing and record.test == test)]
        _write(path, earlier + [replace(record, test=test) for record in new], scratch.glob("vocabulary-*"))


def _has_records_of(path: Path, test: str | None) -> bool:
    """A record that names no test may be any test's."""
    if not path.exists():
        return False
    return test is None or any(record.test in (test, None) for record in Recording(path))


def _lock_for(path: Path) -> FileLock:
    # Not beside the recording, where it would end up in version control.
    name = hashlib.sha256(bytes(path.resolve())).hexdigest()
    return FileLock(Path(tempfile.gettempdir(), f"versus-proxy-{name}.lock"))


def _write(path: Path, records: list[Record], vocabularies: Iterable[Path]) -> None:
    """Each file appears whole, since other tests may be reading."""
    with tempfile.TemporaryDirectory(dir=path.parent) as beside:
        for vocabulary in vocabularies:
            Path(shutil.copy(vocabulary, beside)).replace(path.with_name(vocabulary.name))
        writer = FileWriter(Path(beside, "part"))
        for record in records:
            writer.write(record)
        writer.path.replace(path)
