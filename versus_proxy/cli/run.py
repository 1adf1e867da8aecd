"""`versus-proxy run`."""

import asyncio
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from versus_proxy.cli.choice import Choice, choice_options, find_target
from versus_proxy.cli.options import guard_options, printable, record_option, upstream_option, watched_settings
from versus_proxy.cli.report import say
from versus_proxy.clients.launch import AGENTS, Launch, agent_named, command_for
from versus_proxy.clients.setups import setup_for
from versus_proxy.clients.windows import HABITS
from versus_proxy.diagnose.running_proxy import callers_since, noted_for_doctor, running_proxy, usual_url
from versus_proxy.server.app import create_app
from versus_proxy.server.listening import listening
from versus_proxy.server.log import make_logger
from versus_proxy.settings.sources import VARIABLES
from versus_proxy.settings.watch import SettingsWatch

LOG_NAME = "run.log"
NO_CHAT = "The proxy saw no chat from {}. If a model answered you, it was not through the proxy."
# A shell's exit statuses.
NOT_FOUND = 127
ENDED_BY_SIGNAL = 128
# A terminal sends these to the agent as well as to us.
KEYBOARD_SIGNALS = ("SIGINT", "SIGQUIT", "SIGBREAK")
OTHER_SIGNALS = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


@click.command(context_settings={"allow_interspersed_args": False})
@choice_options
@upstream_option
@guard_options
@record_option
@click.argument("client")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def run(
    client: str,
    arguments: tuple[str, ...],
    model: str | None,
    profile: str | None,
    managed: bool | None,
    lean: bool | None,
    **flags: Any,
) -> None:
    """Start a terminal agent with its set-up applied for this run alone. It edits no file.

    CLIENT is claude-code, codex, opencode, qwen-code, cline, continue or aider, and all that follows it is the agent's.
    The running proxy is used. If none runs, or a setting is given here, one is started for this run.
    """

    client = agent_named(client)
    watch = watched_settings(flags, os.environ)
    program = shutil.which(AGENTS[client].program)
    if not program:
        say(f"Error: {client} is not installed: there is no `{AGENTS[client].program}` on PATH", err=True)
        raise SystemExit(NOT_FOUND)
    if arguments[:1] == ("--",):
        arguments = arguments[1:]
    choice = Choice(client, model, profile, managed, lean)
    status, saw_a_chat = asyncio.run(_run(choice, watch, program, arguments, own_proxy=any(flags.values())))
    if not saw_a_chat:
        say(f"Warning: {NO_CHAT.format(HABITS[client].title)}", "yellow", err=True)
    elif status == 0 and AGENTS[client].resume:
        # The agent's own hint leaves us out, or names a file that is gone by now.
        say(f"To go on with this conversation through the proxy: {_resume_command(choice, flags)}", err=True)
    raise SystemExit(status if status >= 0 else ENDED_BY_SIGNAL - status)


def _resume_command(choice: Choice, flags: dict[str, Any]) -> str:

    words = ["versus-proxy", "run"]
    for name, value in {"model": choice.model, "profile": choice.profile, **printable(flags)}.items():
        if value is not None:
            words += [f"--{name.replace('_', '-')}", str(value)]
    if choice.managed is not None:
        words.append("--managed" if choice.managed else "--honest")
    if choice.lean is not None:
        words.append("--lean" if choice.lean else "--full")
    words += [choice.client, *AGENTS[choice.client].resume]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


async def _run(
    choice: Choice, watch: SettingsWatch, program: str, arguments: tuple[str, ...], *, own_proxy: bool
) -> tuple[int, bool]:
    """Run the agent. Return its exit status, and whether a chat of its reached the proxy."""
    settings = watch.settings
    async with AsyncExitStack() as stack:
        url = usual_url(settings)
        if own_proxy or not await stack.enter_async_context(running_proxy(url, settings)):
            url = await stack.enter_async_context(_private_proxy(watch))
        target = await find_target(choice, settings, url, ask_proxy=True)
        if settings.api_key:
            target = replace(target, api_key=settings.api_key.get_secret_value())
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="versus-proxy-"))
        launch = Launch(target, program, Path(folder))
        command, variables = await asyncio.to_thread(command_for, choice.client, launch, arguments)

        kind = "managed" if target.is_managed else "honest"
        say(f"{target.model}, window {target.budget.window:,} ({kind}). Watch it at {url}/versus/", err=True)
        made = setup_for(choice.client, target)
        for note in made.notes_on_changes:
            say(note, err=True)
        for warning in made.warnings:
            say(f"Warning: {warning}", "yellow", err=True)
        started = time.time()
        status = await _exit_status(command, variables)
        callers = await callers_since(started, url, settings)
        # A shared proxy also serves other clients.
        others = {habits.title for name, habits in HABITS.items() if name != choice.client}
        return status, callers is None or bool(callers - others)


@asynccontextmanager
async def _private_proxy(watch: SettingsWatch) -> AsyncIterator[str]:
    """Start a proxy on a free port, so that no other client comes to depend on it, and yield its URL."""

    settings = watch.settings
    # The terminal is the agent's.
    path = settings.state_dir / LOG_NAME
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        log = path.open("a", encoding="utf-8")
    except OSError as error:
        raise click.ClickException(f"can't write the log {path}: {error.strerror}. Set state_dir.") from None
    say(f"Starting a proxy for this run. Its log is {path}", err=True)
    with log:
        async with listening(create_app(settings, make_logger(settings.log_format, log), watch=watch)) as url:
            with noted_for_doctor(url, settings):
                yield url


async def _exit_status(command: list[str], variables: dict[str, str]) -> int:
    """Run a program and return its status, which is negative if a signal ended it."""
    # That one may hold the server's key.
    inherited = {name: value for name, value in os.environ.items() if name != VARIABLES["upstream"]}
    with _caught_signals() as caught:
        try:
            process = await asyncio.create_subprocess_exec(*command, env=inherited | variables)
        except OSError as error:
            raise click.ClickException(f"can't start {command[0]}: {error.strerror}") from None
        passing_on = asyncio.create_task(_pass_on(caught, process))
        try:
            return await process.wait()
        finally:
            passing_on.cancel()


@contextmanager
def _caught_signals() -> Iterator[asyncio.Queue[int]]:
    """Queue signals rather than stop on them, since the proxy must last as long as the agent does."""
    loop = asyncio.get_running_loop()
    caught: asyncio.Queue[int] = asyncio.Queue()
    earlier = {}
    for number in _signals_to_catch():
        earlier[number] = signal.signal(number, lambda got, _: loop.call_soon_threadsafe(caught.put_nowait, got))
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _signals_to_catch() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():
        return []
    known = [number for number in signal.Signals if number.name in KEYBOARD_SIGNALS + OTHER_SIGNALS]
    # One that is ignored, as under nohup, stays ignored for the agent too.
    return [number for number in known if signal.getsignal(number) != signal.SIG_IGN]


async def _pass_on(caught: asyncio.Queue[int], process: asyncio.subprocess.Process) -> None:
    while True:
        number = await caught.get()
        # Agents take a second Ctrl+C as "quit", so one press must not arrive twice.
        if signal.Signals(number).name in KEYBOARD_SIGNALS and _has_the_keyboard():
            continue
        with suppress(ProcessLookupError):
            process.send_signal(number)


def _has_the_keyboard() -> bool:
    if os.name == "nt":
        return True
    try:
        with Path(os.ctermid()).open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
