"""Finds an installed Ollama extension for VS Code whose estimator needs `steady_vscode`."""

from pathlib import Path

from versus_proxy.upstream.model import numbers_in

FIRST_MENDED = (0, 0, 12)
# Where VS Code and its remote servers keep extensions, under a home folder.
FOLDERS = (".vscode*/extensions", ".local/share/code-server/extensions")
# Seen from WSL, where the proxy may run while VS Code runs on Windows.
WINDOWS_HOMES = Path("/mnt/c/Users")


def older_extension() -> str | None:
    """The version of an installed extension that is older than 0.0.12, if there is one."""
    for home in (Path.home(), *WINDOWS_HOMES.glob("*")):
        for pattern in FOLDERS:
            for folder in home.glob(pattern):
                # An update leaves the earlier version's folder behind for a while.
                installed = folder.glob("[Oo]llama.[Oo]llama-[0-9]*")
                newest = max((numbers_in(entry.name) for entry in installed), default=FIRST_MENDED)
                if newest < FIRST_MENDED:
                    return ".".join(map(str, newest))
    return None


def steady_advice(version: str) -> str:
    return (
        f"VS Code's Ollama extension {version} miscounts after tool calls, so chats through it compact far too early. "
        "Update it to 0.0.12 or later, or set steady_vscode = true in the proxy's settings."
    )
