"""Connects a command to Ollama."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

from rich.console import Console

from versus_proxy.chat import ProxyError
from versus_proxy.cli.report import plain, say
from versus_proxy.diagnose.bypass import command_using_models
from versus_proxy.guards import Guards, LiveGuard
from versus_proxy.server.log import make_logger
from versus_proxy.settings import Settings
from versus_proxy.state import StateFolder
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.failures import UnreachableError


@dataclass(frozen=True, slots=True)
class Connection:
    guard: LiveGuard
    state: StateFolder
    progress: Callable[[str], None]

    def require_ollama(self, command: str) -> None:
        upstream = self.guard.upstream
        if not upstream.manages_models:
            server = f"{upstream.client.address} is {upstream.client.title}"
            raise ProxyError(f"`{command}` is for Ollama, and {server}, whose window is set with its own --ctx-size")


@asynccontextmanager
async def connected(settings: Settings, *, slow: bool = False, loads: bool = True) -> AsyncIterator[Connection]:
    """Connect, and show progress: as a spinner on a terminal, and elsewhere on stderr for `slow` work.

    A command that `loads` a model says so, lest a running proxy take it for a client that goes past it.
    """
    console = Console(stderr=True)
    log = make_logger("text")
    state = StateFolder(settings.state_dir, log)
    own_use = command_using_models(state.commands) if loads else nullcontext()
    with own_use, console.status("Asking Ollama") as status:

        def progress(text: str) -> None:
            if console.is_terminal:
                status.update(plain(text))
            elif slow:
                say(text, err=True)

        try:
            async with Client.connect(settings.upstream) as ollama:
                yield Connection(await Guards(ollama, state, log).guard(settings), state, progress)
        except UnreachableError as error:
            raise ProxyError(f"{error.message}\n`versus-proxy doctor` lists the usual causes.") from None
