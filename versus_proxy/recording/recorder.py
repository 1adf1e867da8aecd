"""Turns finished exchanges into records and writes them, off the event loop and without ever failing a chat."""

import asyncio
import os
import re
import secrets
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from cachetools import TTLCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json, ProxyError
from versus_proxy.chat.wire import parse_object
from versus_proxy.exchange import Exchange, Reply, Transcript
from versus_proxy.recording.facts import facts_of, outcome_of, stored_repairs
from versus_proxy.recording.format import SUFFIX, FileWriter, count_exchanges, save_vocabulary
from versus_proxy.recording.masking import masked_record
from versus_proxy.recording.record import Record, Request, Response, Sent
from versus_proxy.recording.secrets import Secrets, SlowMaskError
from versus_proxy.settings import Settings
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.counters import fetch_vocabulary
from versus_proxy.upstream.failures import UnreachableError

# Any other header may be somebody's credential.
KEPT_HEADERS = ("content-type", "user-agent", "anthropic-version", "anthropic-beta")
# Several, so that an exchange that is slow to mask doesn't hold back the end of other replies.
THREADS = 4
# A vocabulary takes a second to fetch, and a full disk doesn't empty from one chat to the next.
PAUSE_SECONDS = 300

LARGEST_FILE = 64 * 1024 * 1024
# Whole files are deleted, so a folder at its limit loses about one part in this many at a time.
FILES_PER_LIMIT = 8
# A file under any other name was put there by somebody who wants to keep it.
_OWN_NAME = re.compile(rf"\d{{8}}T\d{{12}}-[0-9a-f]{{4}}{re.escape(SUFFIX)}")
# Has a byte for each turn that the folder has seen. Proxies that share the folder can append to it without a lock.
TALLY = ".turns"


class Recorder:
    """Stores each exchange as the settings that it began with say."""

    def __init__(self, log: FilteringBoundLogger) -> None:
        self._log = log
        self._threads = ThreadPoolExecutor(THREADS, "recorder")
        self._writing = threading.Lock()
        self._folder: RecordingFolder | None = None
        self._pending: set[asyncio.Task[None]] = set()
        # The names of their files, by the model's weights.
        self._vocabularies: dict[str, str] = {}
        self._failed_folders: TTLCache[Path, bool] = TTLCache(1, PAUSE_SECONDS)

    async def record(self, exchange: Exchange, turn: int | None, settings: Settings, ollama: Client) -> None:
        """Write the exchange to the file. A hang-up meanwhile doesn't stop that."""
        if not (exchange.transcript and settings.record):
            return
        task = asyncio.create_task(self._record(exchange, turn, exchange.transcript, settings.record, settings, ollama))
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)
        await asyncio.shield(task)

    @staticmethod
    def next_turn(folder: Path, after: int) -> int:
        """Take a number above `after` that no turn in the folder has."""
        # A folder that can't be written is reported when the record is.
        with suppress(OSError), open(folder / TALLY, "ab", buffering=0, opener=partial(os.open, mode=0o600)) as tally:
            tally.write(b"." * max(1, after + 1 - tally.tell()))
            return max(after + 1, tally.tell())
        return after + 1

    async def close(self) -> None:
        await asyncio.gather(*self._pending)
        self._threads.shutdown()

    async def _record(
        self,
        exchange: Exchange,
        turn: int | None,
        transcript: Transcript,
        folder: Path,
        settings: Settings,
        ollama: Client,
    ) -> None:
        def store(vocabulary: str | None) -> None:
            record = self._masked(_record_of(exchange, transcript, settings, vocabulary), settings)
            self._write(replace(record, turn=turn), folder, settings.record_limit)

        try:
            vocabulary = await self._vocabulary(exchange, folder, ollama)
            await asyncio.get_running_loop().run_in_executor(self._threads, store, vocabulary)
        # The chat has gone well, whatever happens to its record.
        except Exception as error:
            self._log.error("an exchange was not recorded", folder=str(folder), error=_reason(error))

    async def _vocabulary(self, exchange: Exchange, folder: Path, ollama: Client) -> str | None:
        model = exchange.guarded_model
        if model is None:
            return None
        name = self._vocabularies.get(model.weights)
        if name and (folder / name).exists():
            return name
        if folder in self._failed_folders:
            return None
        try:
            make_folder(folder)
            name = await asyncio.to_thread(save_vocabulary, folder, await fetch_vocabulary(ollama, model))
        except (ProxyError, OSError) as error:
            self._log.error("can't record the vocabulary", model=model.name, error=str(error))
            self._failed_folders[folder] = True
            return None
        self._vocabularies[model.weights] = name
        return name

    def _masked(self, record: Record, settings: Settings) -> Record:
        if not settings.record_masks:
            return record
        secrets = Secrets(settings.record_masks)
        try:
            return masked_record(record, secrets)
        finally:
            for number in sorted(secrets.too_slow):
                self._log.warning(
                    "a pattern of record_masks is too slow, so text that it couldn't search was left out; "
                    "limit its repeats, such as {1,200} for +",
                    pattern=number,
                )

    def _write(self, record: Record, folder: Path, limit: int | None) -> None:
        with self._writing:
            if self._folder is None or self._folder.path != folder:
                self._folder = RecordingFolder(folder, self._log)
            self._folder.write(record, limit)


def read_as_json(body: bytes) -> Json | str:
    try:
        return parse_object(body)
    except ProxyError:
        return body.decode(errors="surrogateescape")


def _record_of(exchange: Exchange, transcript: Transcript, settings: Settings, vocabulary: str | None) -> Record:
    return Record(
        started=datetime.fromtimestamp(exchange.started, UTC).isoformat(timespec="milliseconds"),
        seconds=round(exchange.seconds, 4),
        request=Request(transcript.method, transcript.path, _kept(transcript.headers), read_as_json(transcript.body)),
        response=_response(transcript.reply),
        ending=exchange.ending,
        dialect=exchange.dialect,
        profile=exchange.profile,
        model=exchange.model,
        decision=outcome_of(exchange.decision) if exchange.decision else None,
        prompt_tokens=exchange.prompt_tokens,
        upstream=[Sent(body, _response(reply)) for body, reply in transcript.upstream],
        facts=facts_of(exchange.decisions, settings, vocabulary) if exchange.guarded_model else None,
        repairs=stored_repairs(exchange.repairs),
        interrupted=_was_interrupted(exchange),
    )


def _was_interrupted(exchange: Exchange) -> bool:
    if exchange.error is None:
        return exchange.ending == "hang-up"
    return isinstance(exchange.error, UnreachableError) or exchange.error.code == "internal_error"


def _reason(error: Exception) -> str:
    match error:
        case OSError():
            return str(error.strerror)
        case ProxyError():
            return error.message
        case SlowMaskError():
            return "record_masks took too long"
    # Another error's message may quote a prompt.
    return type(error).__name__


def _kept(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() in KEPT_HEADERS}


def _response(reply: Reply) -> Response:
    ours = {name: value for name, value in reply.headers.items() if name.startswith("X-Versus-")}
    chunks = [(round(seconds * 1000, 1), data.decode(errors="surrogateescape")) for seconds, data in reply.chunks]
    return Response(reply.status, _kept(reply.headers) | ours, chunks)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ProxyError(f"can't record in {path}: {error.strerror}") from None


def start_tally(folder: Path) -> None:
    """Have the turns to come numbered after all that the folder holds."""
    files, tally = list(folder.rglob(f"*{SUFFIX}")), folder / TALLY
    with suppress(OSError):
        if not (files and tally.exists()):
            tally.touch(0o600)
            tally.write_bytes(b"." * sum(map(count_exchanges, files)))


class RecordingFolder:
    """Adds records to a folder's newest file, and starts another when that is full, gone or broken."""

    def __init__(self, path: Path, log: FilteringBoundLogger) -> None:
        self.path = path
        self._log = log
        self._writer: FileWriter | None = None

    def write(self, record: Record, limit: int | None) -> None:
        """Add a record, and delete old files until the folder takes at most `limit` bytes."""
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
