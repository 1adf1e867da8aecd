"""Flags and error handling that the commands share."""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click
from aiohttp import web

from versus_proxy.server.listening import serve_until_stopped, why_not_listening
from versus_proxy.settings import Settings
from versus_proxy.settings.sources import VARIABLES, SettingsError, Sources
from versus_proxy.settings.values import without_credentials
from versus_proxy.settings.watch import SettingsWatch

F = TypeVar("F", bound=Callable[..., Any])


def _hide_credentials(_context: click.Context, _option: click.Parameter, address: str | None) -> str | None:
    """Start again with the address's key in a variable, since every user of a machine can read a command line."""
    if address and without_credentials(address) != address and os.name == "posix":
        words = [word.replace(address, without_credentials(address)) for word in sys.orig_argv]
        if words != sys.orig_argv:
            os.execve(sys.executable, [sys.executable, *words[1:]], os.environ | {VARIABLES["upstream"]: address})
    return address


def printable(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the flags for a command line that we print, without the server's key."""
    return {
        name: without_credentials(value) if name == "upstream" and value else value for name, value in flags.items()
    }


upstream_option = click.option(
    "--upstream",
    metavar="URL",
    callback=_hide_credentials,
    help="The address of Ollama or llama-server.  [default: http://127.0.0.1:11434]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
record_option = click.option("--record", metavar="DIR", help="Store every exchange in this folder.")
recording_argument = click.argument("path", type=click.Path(exists=True, path_type=Path))


_window = click.option(
    "--context-length", metavar="N", help="The window, such as 65536 or 64k.  [default: Ollama's own]"
)
_reserve = click.option("--reserve", metavar="N", help="Tokens kept for the reply.  [default: min(4096, window / 4)]")
_on_overflow = click.option(
    "--on-overflow",
    type=click.Choice(["trim", "refuse", "observe"]),
    help="What to do with a chat that doesn't fit.  [default: trim]",
)
_config = click.option("--config", metavar="FILE", type=click.Path(path_type=Path), help="A TOML settings file.")


def window_options(command: F) -> F:
    return _window(_config(command))


def guard_options(command: F) -> F:
    return _window(_reserve(_on_overflow(_config(command))))


def settings_from(flags: dict[str, Any]) -> Settings:
    return watched_settings(flags, os.environ).settings


def watched_settings(flags: dict[str, Any], environ: Mapping[str, str] | None) -> SettingsWatch:

    settings_flags = {name: value for name, value in flags.items() if name != "config"}
    try:
        return SettingsWatch(Sources.find(settings_flags, environ, flags.get("config")))
    except SettingsError as error:
        raise click.ClickException(str(error)) from None


def run_server(app: web.Application, host: str, port: int, ready: Callable[[str], None]) -> None:

    try:
        asyncio.run(serve_until_stopped(app, host, port, ready))
    except OSError as error:
        raise click.ClickException(f"can't listen on {host}:{port}: {why_not_listening(error, port)}") from None
