"""Finds an installed Ollama extension for VS Code whose estimator needs `steady_vscode`."""

import re
from pathlib import Path

FIRST_MENDED = (0, 0, 12)
# Where VS Code and its remote servers keep extensions, under a home folder.
FOLDERS = (".vscode*/extensions", ".local/share/code-server/extensions")
# Seen from WSL, where the proxy may run while VS Code runs on Windows.
WINDOWS_HOMES = Path("/mnt/c/Users")

_INSTALLED = re.compile(r"ollama\.ollama-(\d+)\.(\d+)\.(\d+)", re.IGNORECASE)


def older_extension() -> str | None:
    """The version of an installed extension that is older than 0.0.12, if there is one."""
    for home in (Path.home(), *WINDOWS_HOMES.glob("*")):
        for pattern in FOLDERS:
            for folder in home.glob(pattern):
                # An update leaves the earlier version's folder behind for a while.
                newest = max(_versions_in(folder), default=FIRST_MENDED)
                if newest < FIRST_MENDED:
                    return ".".join(map(str, newest))
    return None


def steady_advice(version: str) -> str:
    return (
        f"VS Code's Ollama extension {version} miscounts after tool calls, so chats through it compact far too early. "
        "Update it to 0.0.12 or later, or set steady_vscode = true in the proxy's settings."
    )


def _versions_in(folder: Path) -> list[tuple[int, ...]]:
    matches = (_INSTALLED.match(entry.name) for entry in folder.glob("*"))
    return [tuple(map(int, match.groups())) for match in matches if match]
