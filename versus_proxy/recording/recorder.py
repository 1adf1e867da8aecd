"""Turns finished exchanges into records and writes them, off the event loop and without ever failing a chat."""

import asyncio
import secrets
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json, ProxyError
from versus_proxy.chat.reading import parse_object
from versus_proxy.exchange import Exchange, Reply, Transcript
from versus_proxy.guard.model import Model
from versus_proxy.guard.upstream import UnreachableError
from versus_proxy.ollama.client import Ollama
from versus_proxy.ollama.counters import fetch_vocabulary
from versus_proxy.recording.facts import facts_of, outcome_of, stored_repairs
from versus_proxy.recording.format import SUFFIX, FileWriter, save_vocabulary
from versus_proxy.recording.masking import Masker
from versus_proxy.recording.record import Facts, Record, Request, Response, Sent
from versus_proxy.settings import Settings

# Any other header may be somebody's credential.
KEPT_HEADERS = ("content-type", "user-agent", "anthropic-version", "anthropic-beta")


class Recorder:
    """Stores each exchange in the folder's newest file."""

    def __init__(self, folder: Path, settings: Settings, log: FilteringBoundLogger) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ProxyError(f"can't record in {folder}: {error.strerror}") from None
        self._folder = folder
        self._settings = settings
        self._log = log
        self._masker = Masker(settings.record_masks)
        self._writer: FileWriter | None = None
        self._thread = ThreadPoolExecutor(1, "recorder")
        self._pending: set[asyncio.Task[None]] = set()
        self._vocabularies: dict[str, str] = {}

    async def record(self, exchange: Exchange, transcript: Transcript, ollama: Ollama) -> None:
        """Returns once the exchange is in the file. A hang-up meanwhile doesn't stop that."""
        task = asyncio.create_task(self._record(exchange, transcript, ollama))
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)
        await asyncio.shield(task)

    async def close(self) -> None:
        await asyncio.gather(*self._pending)
        self._thread.shutdown()
        self._end_file()

    async def _record(self, exchange: Exchange, transcript: Transcript, ollama: Ollama) -> None:
        vocabulary = await self._vocabulary(ollama, exchange.guarded_model) if exchange.guarded_model else None
        await asyncio.get_running_loop().run_in_executor(self._thread, self._write, exchange, transcript, vocabulary)

    async def _vocabulary(self, ollama: Ollama, model: Model) -> str | None:
        if model.weights not in self._vocabularies:
            try:
                vocabulary = await fetch_vocabulary(ollama, model)
                self._vocabularies[model.weights] = await asyncio.to_thread(save_vocabulary, self._folder, vocabulary)
            except (ProxyError, OSError) as error:
                self._log.error("can't record the vocabulary", model=model.name, error=str(error))
        return self._vocabularies.get(model.weights)

    def _write(self, exchange: Exchange, transcript: Transcript, vocabulary: str | None) -> None:
        record = Record(
            started=datetime.fromtimestamp(exchange.started, UTC).isoformat(timespec="milliseconds"),
            seconds=round(exchange.seconds, 4),
            request=Request(
                transcript.method, transcript.path, _kept(transcript.headers), read_as_json(transcript.body)
            ),
            response=_response(transcript.reply),
            ending=exchange.ending,
            dialect=exchange.dialect,
            profile=exchange.profile,
            model=exchange.model,
            decision=outcome_of(exchange.decision) if exchange.decision else None,
            prompt_tokens=exchange.prompt_tokens,
            upstream=[Sent(body, _response(reply)) for body, reply in transcript.upstream],
            facts=self._facts(exchange, vocabulary),
            repairs=stored_repairs(exchange.turn.repairs) if exchange.turn else [],
            interrupted=exchange.ending == "hang-up" or isinstance(exchange.error, UnreachableError),
        )
        try:
            name = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(2)}{SUFFIX}"
            self._writer = self._writer or FileWriter(self._folder / name)
            self._writer.write(self._masker.record(record))
        except OSError as error:
            self._log.error("an exchange was not recorded", folder=str(self._folder), error=error.strerror)
            self._end_file()

    def _facts(self, exchange: Exchange, vocabulary: str | None) -> Facts | None:
        if not (exchange.turn and exchange.turn.decisions):
            return None
        return facts_of(exchange.turn.decisions, self._settings.for_profile(exchange.profile), vocabulary)

    def _end_file(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with suppress(OSError):
                writer.close()


def read_as_json(body: bytes) -> Json | str:
    try:
        return parse_object(body)
    except ProxyError:
        return body.decode(errors="surrogateescape")


def _kept(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() in KEPT_HEADERS}


def _response(reply: Reply) -> Response:
    ours = {name: value for name, value in reply.headers.items() if name.startswith("X-Versus-")}
    chunks = [(round(seconds * 1000, 1), data.decode(errors="surrogateescape")) for seconds, data in reply.chunks]
    return Response(reply.status, _kept(reply.headers) | ours, chunks)
