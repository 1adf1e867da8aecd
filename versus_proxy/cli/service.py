"""What `setup service` prints: a definition that starts the proxy at logon, and the commands that enable it."""

import plistlib
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from versus_proxy.clients.target import Setup
from versus_proxy.settings import Settings
from versus_proxy.settings.sources import OLLAMA_VARIABLES

LAUNCHD_LABEL = "local.versus-proxy"
RESTART_SECONDS = 5


def service_setup(system: str | None, flags: Mapping[str, Any], environ: Mapping[str, str]) -> Setup:
    """`flags` are passed on to `serve`."""
    usual = {"win32": "windows", "darwin": "launchd"}.get(sys.platform, "systemd")
    made = SYSTEMS[system or usual](_serve_command(flags, environ))
    return replace(made, warnings=_variables_left_behind(environ))


def _serve_command(flags: Mapping[str, Any], environ: Mapping[str, str]) -> list[str]:
    given = dict(flags)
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
