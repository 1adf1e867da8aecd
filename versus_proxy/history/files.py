"""What a call does to files, going by the shape of its arguments."""

import re
import shlex
from functools import lru_cache
from typing import NamedTuple

from versus_proxy.chat import Json
from versus_proxy.history import shell

_ROLES = {
    "path": r"(?:file|absolute|notebook|relative|target)?(?:path|file|filename)",
    "command": r"command|cmd",
    "old": r"old(?:str|string|text|content)?|search",
    "new": r"new(?:str|string|text|content|source)?|replace|code|diff",
    "content": r"contents?|filetext",
    "patch": r"input|patch|patchtext",
}
_CHANGING_TOOL = re.compile(r"(?<![a-z])(?:write|edit|replace|insert|patch|(?:create|delete|move)_?file)", re.I)
_PATCHED_FILE = re.compile(r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): |\+\+\+ (?:b/)?)([^\t\n]+)", re.M)
_APPLIES_PATCH = re.compile(r"(?:^|[;&|])[ \t]*(?:apply_patch|git apply|patch)\b", re.MULTILINE)


class Effect(NamedTuple):
    shown: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    # The shell command, unless it only hands over a patch.
    command: str = ""
    # What an edit or a write puts in.
    new_text: str = ""


def effect_of(tool: str, arguments: Json) -> Effect:
    given = _by_role(arguments)
    if "path" in given or "edits" in arguments or "replacements" in arguments:
        return _of_file_tool(tool, given, arguments)
    command = given.get("command", "")
    if not command:
        return _of_patch(given.get("patch", ""))
    shown, changed = shell.files_in(command)
    if not _APPLIES_PATCH.search(command):
        return Effect(tuple(shown), tuple(changed), command)
    patched = _of_patch(command)
    if patched.changed and command.startswith("apply_patch") and not changed:
        return patched
    return Effect(tuple(shown), (*changed, *patched.changed), command)


def base_name(path: str) -> str:
    """One file is written relative to many folders."""
    return path.replace("\\", "/").rpartition("/")[2]


def _of_file_tool(tool: str, given: dict[str, str], arguments: Json) -> Effect:
    listed = arguments.get("edits") or arguments.get("replacements")
    edits = [given]
    if isinstance(listed, list):
        edits += [_by_role(edit) for edit in listed if isinstance(edit, dict)]
    paths = tuple(dict.fromkeys(edit["path"] for edit in edits if "path" in edit))
    carries_text = any("new" in edit or "content" in edit for edit in edits)
    # Some editors are one tool, whose command says what to do.
    is_changing = _CHANGING_TOOL.search(tool) and given.get("command") != "view"
    if not carries_text and not is_changing:
        return Effect(shown=paths)
    new_text = "\n".join(filter(None, [edit.get("new") or edit.get("content") for edit in edits]))
    return Effect(changed=paths, new_text=new_text)


def _of_patch(patch: str) -> Effect:
    paths = [path.strip() for path in _PATCHED_FILE.findall(patch) if path != "/dev/null"]
    kept = [line[1:] for line in patch.split("\n") if line.startswith(("+", " ")) and not line.startswith("+++ ")]
    return Effect(changed=tuple(paths), new_text="\n".join(kept))


def _by_role(arguments: Json) -> dict[str, str]:
    given: dict[str, str] = {}
    for name, value in arguments.items():
        role = _role_of(name)
        if role == "command" and isinstance(value, list):
            value = _as_one_command([str(word) for word in value])
        if role and isinstance(value, str):
            given.setdefault(role, value)
    return given


def _as_one_command(words: list[str]) -> str:
    runs_in_a_shell = words[1:2] in (["-c"], ["-lc"])
    return words[-1] if runs_in_a_shell else shlex.join(words)


@lru_cache(maxsize=1024)
def _role_of(argument: str) -> str | None:
    name = argument.replace("_", "").lower()
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, name)), None)
