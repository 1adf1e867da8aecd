"""For the commands that talk to Ollama."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from rich.console import Console
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import ProxyError
from versus_proxy.cli.report import plain, say
from versus_proxy.ollama.client import Ollama, UnreachableError
from versus_proxy.ollama.gauge import Gauge
from versus_proxy.server.log import make_logger
from versus_proxy.settings import Settings


@dataclass(frozen=True, slots=True)
class Connection:
    ollama: Ollama
    gauge: Gauge
    log: FilteringBoundLogger
    progress: Callable[[str], None]


@asynccontextmanager
async def connected(settings: Settings, *, slow: bool = False) -> AsyncIterator[Connection]:
    """Progress is a spinner on a terminal. Elsewhere it is lines on stderr, and only for `slow` work."""
    console, log = Console(stderr=True), make_logger("text")
    with console.status("Asking Ollama") as status:

        def progress(text: str) -> None:
            if console.is_terminal:
                status.update(plain(text))
            elif slow:
                say(text, err=True)

        try:
            async with Ollama.connect(settings.upstream) as ollama:
                yield Connection(ollama, Gauge(settings, log), log, progress)
        except UnreachableError as error:
            raise ProxyError(f"{error.message}\n`versus-proxy doctor` lists the usual causes.") from None
