"""Serve an application until a signal says to stop."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

# An open stream holds shutdown for twice this.
SHUTDOWN_SECONDS = 1.0


def catch_all(handler: Handler) -> web.Application:
    # Cancelling the handler is how a client's hang-up reaches Ollama.
    app = web.Application(handler_args={"handler_cancellation": True, "auto_decompress": False})
    app.router.add_route("*", r"/{path:[\s\S]*}", handler)
    return app


@asynccontextmanager
async def listening(app: web.Application, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Yields the base URL."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))
    finally:
        await runner.cleanup()


async def serve_until_stopped(app: web.Application, host: str, port: int, ready: Callable[[str], None]) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # Windows has no such handlers; Ctrl+C cancels this task there instead.
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with listening(app, host, port) as url:
        ready(url)
        await stopped.wait()
