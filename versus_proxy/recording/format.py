"""The file: a line of JSON that names the version, then one checked frame per record.

The frames are pieces of a single Zstandard stream, so a turn costs only what earlier turns didn't hold.
"""

import dataclasses
import hashlib
import json
import os
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter

from versus_proxy.chat import Json, ProxyError, to_json
from versus_proxy.compression import zstd
from versus_proxy.recording.converters import upgraded
from versus_proxy.recording.record import VERSION, Record

FORMAT = "versus-proxy-recording"
SUFFIX = ".versus"
# Each frame's length and CRC-32.
FRAME = struct.Struct(">II")
LARGEST_RECORD = 1 << 30
LONGEST_HEADER = 200
# 32 MiB back reaches the last turn of any conversation, also with others in between.
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.window_log: 25,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
}
_RECORD = TypeAdapter(Record)


class RecordingError(ProxyError):
    """A path that can't be read as a recording."""


def record_json(record: Record) -> bytes:
    return to_json(dataclasses.asdict(record))


class FileWriter:
    """Writes a new file. It is open only during a write, so it can be moved or deleted at any time.

    After an OSError the stream is broken, and the next record needs a new file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._compressor = zstd.ZstdCompressor(options=_COMPRESSION)
        path.touch(0o600, exist_ok=False)
        self._append(to_json({"format": FORMAT, "version": VERSION}) + b"\n")

    def write(self, record: Record) -> None:
        frame = self._compressor.compress(record_json(record), zstd.ZstdCompressor.FLUSH_BLOCK)
        self._append(FRAME.pack(len(frame), zlib.crc32(frame)) + frame)

    def is_intact(self) -> bool:
        """True if the file is still there, and ends where the last write did."""
        return self.path.is_file() and self.path.stat().st_size == self.size

    def _append(self, data: bytes) -> None:
        with self.path.open("r+b") as file:
            file.seek(self.size)
            file.write(data)
        self.size += len(data)


class Recording:
    """A file, or every file under a folder. Iterating reads it, and notes in `damage` what had to be given up."""

    def __init__(self, path: Path) -> None:
        self.files = sorted(path.rglob(f"*{SUFFIX}")) if path.is_dir() else [path]
        if not self.files:
            raise RecordingError(f"{path} holds no recordings (*{SUFFIX})")
        self.damage: dict[Path, str] = {}
        # The files of `damage` that only stop short, as after a crash or on a full disk, or hold no recording.
        self.unfinished: set[Path] = set()

    def __iter__(self) -> Iterator[Record]:
        for path in self.files:
            try:
                with path.open("rb") as file:
                    yield from self._records(path, file)
            except OSError as error:
                raise RecordingError(f"{path}: {error.strerror}") from None

    def chats(self) -> Iterator[tuple[int, Record]]:
        """Yield each chat with its turn number, which every command uses. No two get the same."""
        taken: set[int] = set()
        highest = 0
        for record in self:
            if record.dialect:
                turn = record.turn if record.turn and record.turn not in taken else highest + 1
                taken.add(turn)
                highest = max(highest, turn)
                yield turn, record

    def vocabulary(self, name: str) -> Json:
        beside = [file.with_name(Path(name).name) for file in self.files]
        path = next((path for path in beside if path.exists()), beside[0])
        try:
            return dict(json.loads(zstd.decompress(path.read_bytes())))
        except (OSError, zstd.ZstdError, ValueError):
            raise RecordingError(f"{path} is missing or damaged; it has to be copied with the recording") from None

    def _records(self, path: Path, file: BinaryIO) -> Iterator[Record]:
        version = _version_of(path, file.readline(LONGEST_HEADER))
        if version is None:
            if len(self.files) == 1:
                raise RecordingError(f"{path} is not a versus-proxy recording")
            self.unfinished.add(path)
            self.damage[path] = f"{path} is not a versus-proxy recording, and was skipped"
            return
        decompressor = zstd.ZstdDecompressor()
        whole = 0
        try:
            for frame in _frames(file):
                # Half an emoji is an error in pydantic's own parser.
                stored = json.loads(decompressor.decompress(frame, LARGEST_RECORD))
                yield _RECORD.validate_python(upgraded(stored, version))
                whole += 1
        except _UnfinishedError:
            self.unfinished.add(path)
            self.damage[path] = f"{path} is unfinished after {whole} exchanges; its last one was skipped"
        except (zstd.ZstdError, EOFError, ValueError, KeyError, TypeError, RecursionError):
            self.damage[path] = f"{path} is damaged after {whole} exchanges; all that follows was skipped"


def count_exchanges(path: Path) -> int:
    """Count a file's exchanges without unpacking them."""
    count = 0
    with path.open("rb") as file, suppress(_UnfinishedError, ValueError):
        file.readline(LONGEST_HEADER)
        for _ in _frames(file):
            count += 1
    return count


class _UnfinishedError(Exception):
    """A file ends inside its last frame."""


def _frames(file: BinaryIO) -> Iterator[bytes]:
    """Yield each frame's bytes, and raise ValueError at a damaged one."""
    while head := file.read(FRAME.size):
        if len(head) < FRAME.size:
            raise _UnfinishedError
        length, checksum = FRAME.unpack(head)
        frame = file.read(min(length, os.fstat(file.fileno()).st_size))
        # A damaged length also runs past the end of the file, but whole frames follow it.
        if len(frame) < length and zlib.crc32(frame) != checksum and not _ends_with_frame(frame):
            raise _UnfinishedError
        if len(frame) < length or zlib.crc32(frame) != checksum:
            raise ValueError("damaged frame")
        yield frame


def _ends_with_frame(data: bytes) -> bool:
    for length in range(1, len(data) - FRAME.size + 1):
        stated, checksum = FRAME.unpack_from(data, len(data) - length - FRAME.size)
        if stated == length and zlib.crc32(data[-length:]) == checksum:
            return True
    return False


def save_vocabulary(folder: Path, vocabulary: Json) -> str:
    """Save a vocabulary once for all recordings in the folder, and return its file's name."""
    data = to_json(vocabulary)
    path = folder / f"vocabulary-{hashlib.sha256(data).hexdigest()[:16]}.json.zst"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            part = Path(scratch, "part")
            part.touch(0o600)
            part.write_bytes(zstd.compress(data, level=9))
            part.replace(path)
    return path.name


def _version_of(path: Path, line: bytes) -> int | None:
    if not line:
        # The disk filled up, or the proxy was killed, before the first byte.
        return VERSION
    try:
        header = json.loads(line)
    except ValueError:
        header = None
    match header:
        case {"format": name, "version": int(version)} if name == FORMAT and version > VERSION:
            raise RecordingError(f"{path} has format version {version}, and {VERSION} is known; upgrade versus-proxy")
        case {"format": name, "version": int(version)} if name == FORMAT and version >= 1:
            return version
    return None
