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
_REPLACING_TOOL = re.compile(r"write|save|create\w*file", re.I)
_ADDED_FILE = re.compile(r"^\*\*\* Add File: ([^\t\n]+)", re.M)
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:")
_PATCHED_FILE = re.compile(r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): |\+\+\+ (?:b/)?)([^\t\n]+)", re.M)
_APPLIES_PATCH = re.compile(r"(?:^|[;&|])[ \t]*(?:apply_patch|git apply|patch)\b", re.MULTILINE)


class Effect(NamedTuple):
    shown: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    # The shell command, unless it only hands over a patch.
    command: str = ""
    # What an edit or a write puts in.
    new_text: str = ""
    # What an edit expects to find.
    old_text: str = ""
    # Of the changed files, those that lose all that they held.
    replaced: tuple[str, ...] = ()


def effect_of(tool: str, arguments: Json) -> Effect:
    given = _by_role(arguments)
    if "path" in given or "edits" in arguments or "replacements" in arguments:
        return _of_file_tool(tool, given, arguments)
    command = given.get("command", "")
    if not command:
        return _of_patch(given.get("patch", ""))
    files = shell.files_in(command)
    effect = Effect(tuple(files.shown), tuple(files.changed), command, replaced=tuple(files.replaced))
    if not _APPLIES_PATCH.search(command):
        return effect
    patched = _of_patch(command)
    if patched.changed and command.startswith("apply_patch") and not files.changed:
        return patched
    return effect._replace(changed=effect.changed + patched.changed, replaced=effect.replaced + patched.replaced)


def base_name(path: str) -> str:
    """One file is written relative to many folders."""
    return path.replace("\\", "/").rpartition("/")[2]


def is_same_file(one: str, other: str) -> bool:
    """Whether one path is the other, or may be so from a folder that we don't know."""
    shorter, longer = sorted((path.replace("\\", "/").removeprefix("./") for path in (one, other)), key=len)
    return shorter == longer or (bool(_ABSOLUTE.match(longer)) and longer.endswith(f"/{shorter}"))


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
    old_text = "\n".join([edit["old"] for edit in edits if "old" in edit])
    replaced = paths if "content" in given and not old_text and _replaces(tool, arguments) else ()
    return Effect(changed=paths, new_text=new_text, old_text=old_text, replaced=replaced)


def _replaces(tool: str, arguments: Json) -> bool:
    if arguments.get("append") or arguments.get("mode") in ("append", "a"):
        return False
    return bool(_REPLACING_TOOL.search(tool)) or arguments.get("command") == "create"


def _of_patch(patch: str) -> Effect:
    paths = [path.strip() for path in _PATCHED_FILE.findall(patch) if path != "/dev/null"]
    lines = [line for line in patch.split("\n") if not line.startswith(("+++ ", "--- "))]
    new_text = "\n".join([line[1:] for line in lines if line.startswith(("+", " "))])
    old_text = "\n".join([line[1:] for line in lines if line.startswith(("-", " "))])
    added = tuple(path.strip() for path in _ADDED_FILE.findall(patch))
    return Effect(changed=tuple(paths), new_text=new_text, old_text=old_text, replaced=added)


def _by_role(arguments: Json) -> dict[str, str]:
    given: dict[str, str] = {}
    for name, value in arguments.items():
        role = role_of(name)
        if role == "command" and isinstance(value, list):
            value = _as_one_command([str(word) for word in value])
        if role and isinstance(value, str):
            given.setdefault(role, value)
    return given


def _as_one_command(words: list[str]) -> str:
    runs_in_a_shell = words[1:2] in (["-c"], ["-lc"])
    return words[-1] if runs_in_a_shell else shlex.join(words)


@lru_cache(maxsize=1024)
def role_of(argument: str) -> str | None:
    name = argument.replace("_", "").lower()
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, name)), None)
