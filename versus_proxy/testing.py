"""Serves one recording at a base URL, from a thread so that sync and async tests can both use it."""

import asyncio
import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal

from aiohttp import web
from filelock import FileLock

from versus_proxy.recording.format import SUFFIX, FileWriter, Recording, RecordingError
from versus_proxy.recording.library import Library
from versus_proxy.recording.record import Record
from versus_proxy.recording.recorder import read_as_json
from versus_proxy.server.app import Proxy
from versus_proxy.server.bodies import address_of, read_body
from versus_proxy.server.listening import catch_all, listening
from versus_proxy.server.log import make_logger
from versus_proxy.server.playback import create_replay_app, play
from versus_proxy.settings import Settings

Mode = Literal["none", "missing", "all"]


@contextmanager
def recorded_ollama(
    path: Path, record: Mode = "none", settings: Settings | None = None, test: str | None = None
) -> Iterator[str]:
    """`record` says which requests go to the real Ollama and are stored. A folder is only ever replayed.

    Tests that share a recording each give a name of their own as `test`. Then `all` replaces only that test's part.
    """
    if record == "none" or path.is_dir():
        if not path.exists():
            raise RecordingError(f"{path} does not exist; record it with --versus-record=missing")
        with _served(create_replay_app(Library(Recording(path), test), Settings())) as url:
            yield url
        return

    earlier = Library(Recording(path), test) if record == "missing" and path.exists() else None
    with tempfile.TemporaryDirectory() as scratch:
        # Nothing learned on this machine may shape a recording.
        own = {"record": Path(scratch), "record_limit": None, "state_dir": Path(scratch), "api_key": None}
        try:
            with _served(_recording_app((settings or Settings()).model_copy(update=own), earlier)) as url:
                yield url
        finally:
            keep(Path(scratch), path, replacing=record == "all", test=test)


def _recording_app(settings: Settings, earlier: Library | None) -> web.Application:
    proxy = Proxy(settings, make_logger("text"))

    async def handle(request: web.Request) -> web.StreamResponse:
        body = read_as_json(await read_body(request))
        take = earlier.recorded(request.method, address_of(request).route, body) if earlier else None
        if take:
            return await play(request, take)
        return await proxy.handle(request)

    app = catch_all(handle)
    app.cleanup_ctx.append(proxy.running)
    return app


@contextmanager
def _served(app: web.Application) -> Iterator[str]:
    ready = Future[str]()
    stop = Future[None]()

    async def serve() -> None:
        async with listening(app) as url:
            ready.set_result(url)
            await asyncio.wrap_future(stop)

    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(asyncio.run, serve())
        try:
            either: list[Future[Any]] = [ready, serving]
            wait(either, return_when=FIRST_COMPLETED)
            if not ready.done():
                # It could not start, and this raises the cause.
                serving.result()
            yield ready.result()
        finally:
            stop.set_result(None)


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
        _write(path, earlier + [replace(record, test=test, turn=None) for record in new], scratch.glob("vocabulary-*"))


def _has_failed(record: Record) -> bool:
    """True for an error of Ollama's, which must not fail later runs. A refusal is worth keeping."""
    return record.ending == "error" and record.response.status != HTTPStatus.BAD_REQUEST


def _of_other_tests(path: Path, test: str | None) -> tuple[list[Record], bool]:
    """Return the records that stay, and whether any go. A record that names no test may be this test's, so it goes."""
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
    """Write each file atomically, since other tests may be reading it."""
    with tempfile.TemporaryDirectory(dir=path.parent) as beside:
        for vocabulary in vocabularies:
            Path(shutil.copy(vocabulary, beside)).replace(path.with_name(vocabulary.name))
        writer = FileWriter(Path(beside, "part"))
        for record in records:
            writer.write(record)
        writer.path.replace(path)
