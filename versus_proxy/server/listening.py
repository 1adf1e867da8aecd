"""Serve an application until a signal says to stop."""

import asyncio
import errno
import gc
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from versus_proxy.settings.values import OLLAMA_PORT

# An open stream holds shutdown for twice this.
SHUTDOWN_SECONDS = 1.0
# Windows rounds anything less down to no wait at all.
SWITCH_SECONDS = 0.001
# Ollama's macOS app listens here while it serves Claude Desktop.
OLLAMA_GATEWAY_PORT = 11435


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
        _keep_streams_moving()
        ready(url)
        await stopped.wait()


def _keep_streams_moving() -> None:
    """Tune the interpreter so that work on a large request doesn't hold up other streams."""
    # A stream waits this long for a busy thread, several times for each chunk.
    sys.setswitchinterval(SWITCH_SECONDS)
    # A full collection stops everything, and need not go through the modules again.
    gc.freeze()


def why_not_listening(error: OSError, port: int) -> str:
    """Name the likely cause of a failure to listen, and the way out."""
    if error.errno != errno.EADDRINUSE:
        return f"{error.strerror}. Try --port or --host."
    if port == OLLAMA_PORT:
        return (
            "the port is in use, probably by Ollama. "
            "Move Ollama to another with OLLAMA_HOST, or give the proxy another with --port."
        )
    if port == OLLAMA_GATEWAY_PORT and sys.platform == "darwin":
        return (
            "the port is in use, by another versus-proxy or by Ollama's app, which takes it for its gateway to "
            "Claude Desktop. Disconnect Claude in Ollama's app, or choose another port with --port."
        )
    return "the port is in use, perhaps by another versus-proxy. Stop that, or choose another port with --port."
