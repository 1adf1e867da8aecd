"""The folder that a proxy records in: which file takes the next record, and which files must go."""

import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import ProxyError
from versus_proxy.recording.format import SUFFIX, FileWriter
from versus_proxy.recording.record import Record

LARGEST_FILE = 64 * 1024 * 1024
# Whole files are deleted, so a folder at its limit loses about one part in this many at a time.
FILES_PER_LIMIT = 8
# A file under any other name was put there by somebody who wants to keep it.
_OWN_NAME = re.compile(rf"\d{{8}}T\d{{12}}-[0-9a-f]{{4}}{re.escape(SUFFIX)}")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ProxyError(f"can't record in {path}: {error.strerror}") from None


class RecordingFolder:
    """Adds records to a folder's newest file, and starts another when that is full, gone or broken."""

    def __init__(self, path: Path, log: FilteringBoundLogger) -> None:
        self.path = path
        self._log = log
        self._writer: FileWriter | None = None

    def write(self, record: Record, limit: int | None) -> None:
        """`limit` is the most bytes that the folder's recordings may take."""
        largest = min(LARGEST_FILE, limit // FILES_PER_LIMIT) if limit else LARGEST_FILE
        writer = self._writer_below(largest)
        # If this write fails, the file's stream is broken.
        self._writer = None
        writer.write(record)
        self._writer = writer
        if limit:
            self._delete_oldest(limit, spared=writer.path)

    def _writer_below(self, largest: int) -> FileWriter:
        writer = self._writer
        if writer and not writer.is_intact():
            self._log.warning("the recording was deleted or changed; starting a new file", file=str(writer.path))
        elif writer and writer.size < largest:
            return writer
        make_folder(self.path)
        return FileWriter(self.path / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(2)}{SUFFIX}")

    def _delete_oldest(self, limit: int, spared: Path) -> None:
        sizes = {}
        for file in sorted(self.path.iterdir()):
            # Another proxy may be deleting here too.
            with suppress(FileNotFoundError):
                if _OWN_NAME.fullmatch(file.name) or file.name.startswith("vocabulary-"):
                    sizes[file] = file.stat().st_size

        excess = sum(sizes.values()) - limit
        for file, size in sizes.items():
            if excess <= 0:
                return
            if file.suffix != SUFFIX or file == spared:
                continue
            try:
                file.unlink(missing_ok=True)
            except OSError as error:
                self._log.error("can't delete the oldest recording", file=str(file), error=error.strerror)
                return
            self._log.info("deleted the oldest recording, to stay within record_limit", file=str(file))
            excess -= size
