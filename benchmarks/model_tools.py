"""The plain agent's tools for files and the shell."""

import os
import subprocess
from pathlib import Path

from tests.conversations import tool
from versus_proxy.chat import Json

COMMAND_SECONDS = 20
_TEXT = {"type": "string"}
TOOLS = [
    tool("read_file", "Read a file.", path=_TEXT),
    tool("write_file", "Create a file.", path=_TEXT, content=_TEXT),
    tool("edit_file", "Replace the old text in a file.", path=_TEXT, old=_TEXT, new=_TEXT),
    tool("run", "Run a shell command.", command=_TEXT),
]


def use_tool(folder: Path, name: str, arguments: Json) -> str:
    try:
        if name == "run":
            return _run(folder, arguments["command"])
        path = (folder / arguments["path"]).resolve()
        if not path.is_relative_to(folder.resolve()):
            return "Error: that path is outside the project."
        if name == "read_file":
            return path.read_text()
        if name == "write_file":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(arguments["content"])
            return "Written."
        if name != "edit_file":
            return "Error: there is no such tool."
        if path.read_text().count(arguments["old"]) != 1:
            return "Error: the old text must be in the file exactly once."
        path.write_text(path.read_text().replace(arguments["old"], arguments["new"]))
        return "Edited."
    except KeyError as error:
        return f"Error: the argument {error} is missing."
    except OSError as error:
        return f"Error: {error.strerror}."
    except (TypeError, ValueError, subprocess.TimeoutExpired) as error:
        return f"Error: {error}."


def _run(folder: Path, command: str) -> str:
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env={"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=COMMAND_SECONDS,
        text=True,
        errors="replace",
    )
    return f"Exit code {done.returncode}\n{done.stdout}"
