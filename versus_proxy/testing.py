"""A base URL backed by one recording, served from a thread so that sync and async tests can both use it."""

import asyncio
import tempfile
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from aiohttp import web

from versus_proxy.recording.format import FileWriter, Recording, RecordingError
from versus_proxy.recording.library import Library
from versus_proxy.recording.recorder import read_as_json
from versus_proxy.server.app import Proxy
from versus_proxy.server.bodies import address_of, read_body
from versus_proxy.server.replay import create_replay_app, play
from versus_proxy.server.run import catch_all, listening
from versus_proxy.settings import Settings
from versus_proxy.status.log import make_logger

Mode = Literal["none", "missing", "all"]


@contextmanager
def recorded_ollama(path: Path, record: Mode = "none", settings: Settings | None = None) -> Iterator[str]:
    """`record` says which requests go to the real Ollama and are stored. A folder is only ever replayed."""
    if record == "none" or path.is_dir():
        if not path.exists():
            raise RecordingError(f"{path} does not exist; record it with --versus-record=missing")
        with _served(create_replay_app(Library(Recording(path)), Settings())) as url:
            yield url
        return
    earlier = [path] if record == "missing" and path.exists() else []
    with tempfile.TemporaryDirectory() as scratch:
        # Nothing learned on this machine may shape a recording.
        own = {"record": Path(scratch), "state_dir": Path(scratch), "api_key": None}
        try:
            with _served(_recording_app((settings or Settings()).model_copy(update=own), earlier)) as url:
                yield url
        finally:
            _keep(Path(scratch), earlier, path)


def _recording_app(settings: Settings, earlier: list[Path]) -> web.Application:
    proxy, libraries = Proxy(settings, make_logger("text")), [Library(Recording(path)) for path in earlier]

    async def handle(request: web.Request) -> web.StreamResponse:
        asked = request.method, address_of(request).route, read_as_json(await read_body(request))
        take = next((take for library in libraries if (take := library.recorded(*asked))), None)
        return await (play(request, take) if take else proxy.handle(request))

    app = catch_all(handle)
    app.cleanup_ctx.append(proxy.running)
    return app


def _keep(scratch: Path, earlier: list[Path], path: Path) -> None:
    """An Ollama that failed must not replace a recording or fail later runs. A refusal is worth keeping."""
    made = [record for file in sorted(scratch.glob("*.versus")) for record in Recording(file)]
    new = [record for record in made if record.ending != "error" or record.response.status == 400]
    if not new or (len(new) < len(made) and path.exists() and not earlier):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    for vocabulary in scratch.glob("vocabulary-*"):
        path.with_name(vocabulary.name).write_bytes(vocabulary.read_bytes())
    with tempfile.TemporaryDirectory(dir=path.parent) as beside:
        with closing(FileWriter(part := Path(beside) / "part")) as writer:
            for record in [*(record for file in earlier for record in Recording(file)), *new]:
                writer.write(record)
        part.replace(path)


@contextmanager
def _served(app: web.Application) -> Iterator[str]:
    ready, stop = Future[str](), Future[None]()

    async def serve() -> str:
        async with listening(app) as url:
            ready.set_result(url)
            await asyncio.wrap_future(stop)
        return url

    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(asyncio.run, serve())
        try:
            wait([ready, serving], return_when=FIRST_COMPLETED)
            yield (ready if ready.done() else serving).result()
        finally:
            stop.set_result(None)
