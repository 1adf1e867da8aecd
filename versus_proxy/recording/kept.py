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
    new = [record for record in made if not _has_failed(record)]
    if not new:
        return

    path.parent.mkdir(parents=True, exist_ok=True)
    with _lock_for(path):
        if not path.exists():
            earlier: list[Record] = []
        elif replacing:
            earlier, replaces_some = _of_other_tests(path, test)
            if replaces_some and len(new) < len(made):
                return
        else:
            earlier = list(Recording(path))
        _write(path, earlier + [replace(record, test=test) for record in new], scratch.glob("vocabulary-*"))


def _has_failed(record: Record) -> bool:
    """An Ollama that failed must not fail later runs. A refusal is worth keeping."""
    return record.ending == "error" and record.response.status != HTTPStatus.BAD_REQUEST


def _of_other_tests(path: Path, test: str | None) -> tuple[list[Record], bool]:
    """The records that stay, and whether any go. One that names no test may be this test's, so it goes."""
    if test is None:
        return [], True
    records = list(Recording(path))
    others = [record for record in records if record.test not in (test, None)]
    return others, len(others) < len(records)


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
