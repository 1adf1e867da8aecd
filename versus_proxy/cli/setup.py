"""`versus-proxy setup`: prints a client's configuration, or a service that starts the proxy at logon."""

import asyncio
import os
import plistlib
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import click

from versus_proxy.cli.choice import Choice, choice_options, find_target
from versus_proxy.cli.options import guard_options, json_option, printable, settings_from, upstream_option
from versus_proxy.cli.report import say, show_json
from versus_proxy.clients.leaks import stronger_than_files
from versus_proxy.clients.setups import setup_for
from versus_proxy.clients.target import Setup, Target
from versus_proxy.clients.windows import compaction_point
from versus_proxy.diagnose.running_proxy import usual_url
from versus_proxy.settings import Settings
from versus_proxy.settings.sources import OLLAMA_VARIABLES
from versus_proxy.settings.values import parse_upstream

NAMES = ("vscode", "opencode", "codex", "claude-code", "qwen-code", "cline", "continue", "aider")
SERVICE = "service"
# Stands in for the real key, which is never printed.
KEY_PLACEHOLDER = "YOUR_VERSUS_API_KEY"

LAUNCHD_LABEL = "local.versus-proxy"
RESTART_SECONDS = 5


@click.command()
@click.argument("client", type=click.Choice([*NAMES, SERVICE], case_sensitive=False))
@choice_options
@click.option("--url", metavar="URL", help="The proxy, as the client reaches it.  [default: http://127.0.0.1:11435]")
@click.option("--file", "file_name", metavar="NAME", help="Print only this file, such as settings.json.")
@click.option(
    "--output",
    type=click.Path(),
    help="Save it as UTF-8 in this file, or its files in this folder. Nothing is overwritten.",
)
@click.option(
    "--system",
    type=click.Choice(["systemd", "launchd", "windows"], case_sensitive=False),
    help="For `service`: what starts the proxy.  [default: this machine's]",
)
@upstream_option
@guard_options
@json_option
def setup(
    client: str,
    model: str | None,
    profile: str | None,
    managed: bool | None,
    lean: bool | None,
    url: str | None,
    file_name: str | None,
    output: str | None,
    system: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Print a client's configuration with the real numbers, or a service that starts the proxy. It changes no file.

    The numbers come from the running proxy, or from the settings if none runs or any is given here.
    """

    settings = settings_from(flags)
    facts = {}
    if client == SERVICE:
        if model or profile or url or managed is not None or lean is not None:
            raise click.UsageError(
                "--model, --profile, --url, --managed/--honest and --lean/--full are for a client's set-up"
            )
        made = service_setup(system, flags, os.environ)
    else:
        if system:
            raise click.UsageError("--system is for `setup service`")
        choice = Choice(client, model, profile, managed, lean)
        target = _target(choice, settings, url, ask_proxy=not any(flags.values()))
        made = setup_for(client, target)
        made = replace(made, warnings=[*stronger_than_files(client, target), *made.warnings])
        facts = _facts(client, target)
    if file_name:
        made = _only(made, file_name)
    if output:
        _save(made, output)
    if as_json:
        show_json(facts | {"files": made.files, "notes": made.notes, "warnings": made.warnings})
    else:
        _show(made, is_saved=bool(output))


def _target(choice: Choice, settings: Settings, url: str | None, *, ask_proxy: bool) -> Target:

    try:
        address = parse_upstream(url) if url else usual_url(settings)
    except ValueError as error:
        raise click.ClickException(f"--url: {error}") from None
    proxy_url, _, profile_in_url = address.partition("/p/")
    choice = replace(choice, profile=choice.profile or unquote(profile_in_url) or None)
    target = asyncio.run(find_target(choice, settings, proxy_url, ask_proxy=ask_proxy))
    return replace(target, api_key=KEY_PLACEHOLDER) if settings.api_key else target


def _facts(client: str, target: Target) -> dict[str, object]:

    return {
        "model": target.model,
        "url": target.url,
        "window": target.budget.window,
        "budget": target.budget.prompt,
        "reserve": target.budget.reserve,
        "managed": target.is_managed,
        "lean": target.is_lean,
        "client_window": target.told_window,
        "compacts_at": compaction_point(client, target),
    }


def _file_name(place: str) -> str:
    """The last part of a place such as "~/.codex/config.toml" or "VS Code's settings.json"."""
    return place.replace("/", " ").split()[-1]


def _only(made: Setup, name: str) -> Setup:
    for place, text in made.files.items():
        if name.lower() in (place.lower(), _file_name(place).lower()):
            is_first = place == next(iter(made.files))
            return replace(made, files={place: made.alone if made.alone and is_first else text}, alone=None)
    names = ", ".join(map(_file_name, made.files))
    raise click.ClickException(f"--file: this set-up has no {name}; it has {names}")


def _save(made: Setup, given: str) -> None:

    # PowerShell leaves ~ to the program.
    output = Path(given).expanduser()
    is_folder = output.is_dir() or given.endswith(("/", os.sep))
    if len(made.files) > 1 and not is_folder:
        raise click.ClickException(f"--output: this set-up has {len(made.files)} files; name a folder, or add --file")
    paths = {output / _file_name(place) if is_folder else output: text for place, text in made.files.items()}
    if taken := [path for path in paths if path.exists()]:
        raise click.ClickException(f"{taken[0]} exists already. Leave out --output, and merge the text into it")
    for path, text in paths.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(f"{text}\n")
        except OSError as error:
            raise click.ClickException(f"can't write {path}: {error.strerror}") from None
        say(f"Saved {path}", "bold", err=True)


def _show(made: Setup, *, is_saved: bool) -> None:

    # Only the configuration goes to stdout, so that it can be redirected.
    files = {} if is_saved else made.files
    if files and made.alone and not sys.stdout.isatty():
        first, *others = files
        files = {first: made.alone}
        say(f"This works alone, and better with {' and '.join(others)}. --output FOLDER saves all.", "yellow", err=True)
    for place, text in files.items():
        say(f"Put this in {place}:", "bold", err=True)
        click.echo(text)
    for note in made.notes:
        say(note, err=True)
    for warning in made.warnings:
        say(f"Warning: {warning}", "yellow", err=True)
    if len(files) > 1 and not sys.stdout.isatty():
        options = " or ".join(f"--file {_file_name(place)}" for place in made.files)
        say(f"That was {len(made.files)} files. To save one, add {options}.", "yellow", err=True)


def service_setup(system: str | None, flags: Mapping[str, Any], environ: Mapping[str, str]) -> Setup:
    """Make the service's definition. `flags` are passed on to `serve`."""
    usual = {"win32": "windows", "darwin": "launchd"}.get(sys.platform, "systemd")
    made = SYSTEMS[system or usual](_serve_command(flags, environ))
    warnings = _variables_left_behind(environ)
    if printable(flags) != flags:
        warnings.append("The server's key is left out. Put upstream, with that key, in the settings file.")
    return replace(made, warnings=warnings)


def _serve_command(flags: Mapping[str, Any], environ: Mapping[str, str]) -> list[str]:
    given = printable(flags)
    config = given.get("config") or environ.get("VERSUS_CONFIG")
    if config:
        given["config"] = Path(config).expanduser().absolute()
    command = [sys.executable, "-m", "versus_proxy", "serve"]
    for name, value in given.items():
        if value is not None:
            command += [f"--{name.replace('_', '-')}", str(value)]
    return command


def _variables_left_behind(environ: Mapping[str, str]) -> list[str]:

    known = [*(f"VERSUS_{key.upper()}" for key in Settings.model_fields), *OLLAMA_VARIABLES.values()]
    names = [name for name in known if environ.get(name)]
    if not names:
        return []
    return [f"A service doesn't see this shell's variables. Move these to the settings file: {', '.join(names)}."]


def systemd(command: list[str]) -> Setup:
    program, *arguments = command
    # systemd expands variables in the arguments, but not in the program's path.
    words = [program, *(argument.replace("$", "$$") for argument in arguments)]
    unit = f"""\
[Unit]
Description=versus-proxy, in front of Ollama

[Service]
ExecStart={" ".join(map(_systemd_word, words))}
Restart=on-failure
RestartSec={RESTART_SECONDS}

[Install]
WantedBy=default.target\
"""
    notes = [
        "Enable it:  systemctl --user daemon-reload && systemctl --user enable --now versus-proxy",
        "Keep it running while you are logged out:  loginctl enable-linger",
        "Read its log:  journalctl --user -u versus-proxy -f",
        "In WSL, systemd must be on: put systemd=true under [boot] in /etc/wsl.conf, then run `wsl --shutdown`.",
    ]
    return Setup({"~/.config/systemd/user/versus-proxy.service": unit}, notes)


def _systemd_word(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    needs_quotes = any(character.isspace() or character in "\"'\\;" for character in word)
    return f'"{escaped}"' if needs_quotes else escaped


def launchd(command: list[str]) -> Setup:
    log = Path.home() / "Library/Logs/versus-proxy.log"
    agent = {
        "Label": LAUNCHD_LABEL,
        "ProgramArguments": command,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "StandardErrorPath": str(log),
    }
    place = f"~/Library/LaunchAgents/{LAUNCHD_LABEL}.plist"
    notes = [f"Enable it:  launchctl bootstrap gui/$(id -u) {place}", f"Its log is {log}."]
    return Setup({place: plistlib.dumps(agent).decode().rstrip()}, notes)


def windows(command: list[str]) -> Setup:
    # A headless console host keeps a window from opening at each logon.
    arguments = _powershell_string(subprocess.list2cmdline(["--headless", *command]))
    script = f"""\
$action = New-ScheduledTaskAction -Execute conhost.exe -Argument {arguments}
$trigger = New-ScheduledTaskTrigger -AtLogOn -User "$env:USERDOMAIN\\$env:USERNAME"
$settings = New-ScheduledTaskSettingsSet -ExecutionTimeLimit 0 -AllowStartIfOnBatteries -DontStopIfGoingOnBatteries `
    -RestartCount 3 -RestartInterval (New-TimeSpan -Minutes 1)
Register-ScheduledTask -TaskName versus-proxy -Action $action -Trigger $trigger -Settings $settings -Force
Start-ScheduledTask -TaskName versus-proxy\
"""
    notes = [
        "Enable it by pasting those lines into PowerShell. Remove it:  Unregister-ScheduledTask versus-proxy",
        "Stop it:  Stop-ScheduledTask versus-proxy    Start it again:  Start-ScheduledTask versus-proxy",
    ]
    return Setup({"PowerShell": script}, notes)


def _powershell_string(text: str) -> str:
    # PowerShell takes typographic single quotes for plain ones.
    doubled = {ord(quote): quote * 2 for quote in "'‘’‚‛"}
    return f"'{text.translate(doubled)}'"


SYSTEMS: dict[str, Callable[[list[str]], Setup]] = {"systemd": systemd, "launchd": launchd, "windows": windows}
