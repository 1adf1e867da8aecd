"""What a call sets out to do to files, going by the shape of its arguments."""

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
_EDITING_TOOL = re.compile(
    r"(?:(?<![a-z])|(?=[A-Z]))(?i:write|edit(?!or)|replace|insert|patch|append|save|(?:create|update)_?file)"
)
_REMOVING_TOOL = re.compile(r"(?:delete|move)(?:_?file|_?path)?$", re.I)
_REPLACING_TOOL = re.compile(r"write|save|create\w*file", re.I)
_ADDED_FILE = re.compile(r"^\*\*\* Add File: ([^\t\n]+)", re.M)
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:")
_DELETED_FILE = re.compile(r"^\*\*\* (?:Delete File|Update File(?=: [^\n]+\n\*\*\* Move to)): ([^\t\n]+)", re.M)
_PATCHED_FILE = re.compile(r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): |\+\+\+ (?:b/)?)([^\t\n]+)", re.M)
_APPLIES_PATCH = re.compile(r"(?:^|[;&|])[ \t]*(?:apply_patch|git apply|patch)\b", re.MULTILINE)


class Effect(NamedTuple):
    shown: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    # The edited files that lose all that they held.
    replaced: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    # The shell command, unless it only hands over a patch.
    command: str = ""
    # What an edit expects to find.
    old_text: str = ""
    # True if the call reads or searches files, and does nothing else.
    only_looks: bool = False


def effect_of(tool: str, arguments: Json) -> Effect:
    given = _by_role(arguments)
    if "path" in given or "edits" in arguments or "replacements" in arguments:
        return _of_file_tool(tool, given, arguments)
    command = given.get("command", "")
    if not command:
        return _of_patch(given["patch"]) if "patch" in given else Effect()
    files = shell.files_in(command)
    patched = _of_patch(command) if _APPLIES_PATCH.search(command) else Effect()
    if patched.edited and command.startswith("apply_patch") and not files.edited:
        return patched
    return Effect(
        shown=tuple(files.shown),
        edited=(*files.edited, *patched.edited),
        replaced=(*files.replaced, *patched.replaced),
        removed=(*files.removed, *patched.removed),
        command=command,
        only_looks=files.only_looks,
    )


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
    olds = [edit["old"] for edit in edits if "old" in edit]
    says_how = any(isinstance(value, str | list) and role_of(name) != "path" for name, value in arguments.items())
    # Some editors are one tool, whose command says what to do.
    is_named_so = bool(_EDITING_TOOL.search(tool)) and given.get("command") != "view"
    if (is_named_so and says_how) or (olds and any("new" in edit for edit in edits)):
        replaced = paths if "content" in given and not any(olds) and _replaces(tool, arguments) else ()
        return Effect(edited=paths, replaced=replaced, old_text="\n".join(olds))
    return Effect(removed=paths) if _REMOVING_TOOL.search(tool) else Effect(shown=paths, only_looks=True)


def _replaces(tool: str, arguments: Json) -> bool:
    if arguments.get("append") or arguments.get("mode") in ("append", "a"):
        return False
    return bool(_REPLACING_TOOL.search(tool)) or arguments.get("command") == "create"


def _of_patch(patch: str) -> Effect:
    paths = [path.strip() for path in _PATCHED_FILE.findall(patch) if path != "/dev/null"]
    lines = [line for line in patch.split("\n") if not line.startswith(("+++ ", "--- "))]
    return Effect(
        edited=tuple(paths),
        replaced=tuple(path.strip() for path in _ADDED_FILE.findall(patch)),
        removed=tuple(path.strip() for path in _DELETED_FILE.findall(patch)),
        old_text="\n".join([line[1:] for line in lines if line.startswith(("-", " "))]),
    )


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
