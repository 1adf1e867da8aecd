"""Serves one recording at a base URL, from a thread so that sync and async tests can both use it."""

import asyncio
import dataclasses
import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal, get_args

import aiohttp
from aiohttp import web
from filelock import FileLock

from versus_proxy.recording.format import SUFFIX, FileWriter, Recording, RecordingError
from versus_proxy.recording.library import Library
from versus_proxy.recording.masking import masked_folders
from versus_proxy.recording.matching import Match
from versus_proxy.recording.record import Record
from versus_proxy.recording.recorder import read_as_json
from versus_proxy.recording.replacing import checked_replacements
from versus_proxy.recording.secrets import Secrets
from versus_proxy.server.app import Proxy
from versus_proxy.server.bodies import address_of, read_body
from versus_proxy.server.listening import catch_all, listening
from versus_proxy.server.log import make_logger
from versus_proxy.server.playback import create_replay_app, is_from_a_proxy, play
from versus_proxy.settings import Settings
from versus_proxy.upstream.replayed import REPLAY_FIELD

Mode = Literal["none", "missing", "all"]


@contextmanager
def recorded_ollama(
    path: Path,
    record: Mode = "none",
    settings: Settings | None = None,
    test: str | None = None,
    *,
    match: Match = "exact",
    replace: Mapping[Any, Any] | None = None,
) -> Iterator[str]:
    """`record` says which requests go to the real Ollama and are stored. A folder is only ever replayed.

    Tests that share a recording each give a name of their own as `test`. Then `all` replaces only that test's part.
    `replace` maps a folder of the recording, or any name that it was recorded with, to the folder of this run.
    """
    if match not in get_args(Match):
        raise RecordingError(f'match must be "exact" or "turns", not {match!r}')
    replacements = checked_replacements(replace)

    def library() -> Library:
        return Library(Recording(path), test, match=match, replacements=replacements)

    if record == "none" or path.is_dir():
        if not path.exists():
            raise RecordingError(f"{path} does not exist; record it with --versus-record=missing")
        with _served(create_replay_app(library(), Settings())) as url:
            yield url
        return

    settings = settings or Settings()
    folders = masked_folders(replacements, Secrets(settings.record_masks))
    earlier = library() if record == "missing" and path.exists() else None
    with tempfile.TemporaryDirectory() as scratch:
        # Nothing learned on this machine may shape a recording.
        own = {"record": Path(scratch), "record_limit": None, "state_dir": Path(scratch), "api_key": None}
        try:
            with _served(_recording_app(settings.model_copy(update=own), earlier)) as url:
                yield url
        finally:
            keep(Path(scratch), path, replacing=record == "all", test=test, replaced=folders)


def _recording_app(settings: Settings, earlier: Library | None) -> web.Application:
    proxy = Proxy(settings, make_logger("text"))

    async def handle(request: web.Request) -> web.StreamResponse:
        if request.path == "/api/version" and is_from_a_proxy(request):
            return await _version_as_a_replays(request)
        body = read_as_json(await read_body(request))
        take = earlier.recorded(request.method, address_of(request).route, body) if earlier else None
        if take:
            return await play(request, take)
        return await proxy.handle(request)

    app = catch_all(handle)
    app.cleanup_ctx.append(proxy.running)
    return app


async def _version_as_a_replays(request: web.Request) -> web.Response:
    """Have a proxy in front send its client's history while we record, as it will to the replay."""
    host, port = request.get_extra_info("sockname")
    async with aiohttp.request("GET", f"http://{host}:{port}/api/version") as answer:
        return web.json_response(await answer.json() | {REPLAY_FIELD: True}, status=answer.status)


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


def keep(scratch: Path, path: Path, *, replacing: bool, test: str | None, replaced: dict[str, str]) -> None:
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
        new = [dataclasses.replace(record, test=test, turn=None, replaced=replaced) for record in new]
        _write(path, earlier + new, scratch.glob("vocabulary-*"))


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
