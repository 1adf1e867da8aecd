"""A base URL backed by one recording, served from a thread so that sync and async tests can both use it."""

import asyncio
import tempfile
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from aiohttp import web

from versus_proxy.recording.format import Recording, RecordingError
from versus_proxy.recording.kept import keep
from versus_proxy.recording.library import Library
from versus_proxy.recording.recorder import read_as_json
from versus_proxy.server.app import Proxy
from versus_proxy.server.bodies import address_of, read_body
from versus_proxy.server.log import make_logger
from versus_proxy.server.replay import create_replay_app, play
from versus_proxy.server.run import catch_all, listening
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
