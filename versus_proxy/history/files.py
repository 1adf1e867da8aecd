"""Finds which files a call sets out to read or change, going by the shape of its arguments."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import dropwhile
from typing import NamedTuple

from versus_proxy.chat import Json

_HEREDOC = re.compile(r"<<-?\s*['\"\\]?(\w+)")
_WORD = re.compile(
    r"""\#[^\n]*+|(?:'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\.|[^\s'"\\;&|<>()]++)++|>>?&?|<+|[;&|()\n]""", re.DOTALL
)
_SEPARATORS = frozenset(";&|()\n")
_BEFORE_A_PROGRAM = re.compile(r"sudo|git|do|then|else|\{|\w+=.*", re.DOTALL)
_IN_PLACE = re.compile(r"-[Enpr0]*i|--in-place")
_NOT_A_NAME = re.compile(r"^/dev/|^$|[$`\n]|^\{\}$")
_PRINTERS = ("cat", "head", "tail", "nl", "sed", "Get-Content")
_SEARCHERS = ("grep", "rg", "ls", "find", "wc", "cd")
_KNOWN = {*_PRINTERS, *_SEARCHERS, "echo", "printf", "tee", "perl", "Set-Content", "Add-Content", "rm", "mv"}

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


@dataclass(slots=True)
class Files:
    shown: list[str] = field(default_factory=list)
    # Given a text that the command itself spells out.
    edited: list[str] = field(default_factory=list)
    # The edited files that lose all that they held.
    replaced: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    only_looks: bool = True


def files_in(command: str) -> Files:
    files = Files()
    has_heredoc = "<<" in command
    spells_out = False
    for words, targets in _simple_commands(_without_heredocs(command) if has_heredoc else command):
        program, *arguments = list(dropwhile(_BEFORE_A_PROGRAM.fullmatch, words)) or [""]
        if program not in _KNOWN:
            files.only_looks = spells_out = False
            continue
        operands = [word for word in arguments if not word.startswith("-")]
        if program == "tee":
            targets = dict.fromkeys(operands, ">" if operands == arguments else ">>")
        takes_heredoc = has_heredoc and (program == "tee" or (program == "cat" and not operands))
        spells_out = program in ("echo", "printf") or takes_heredoc or (program == "tee" and spells_out)
        if spells_out:
            files.edited += _names(list(targets))
            files.replaced += _names([name for name, sign in targets.items() if sign == ">"])
        elif program in ("sed", "perl") and any(map(_IN_PLACE.match, arguments)):
            scripts = max(1, arguments.count("-e"))
            files.edited += _names(list(filter(None, operands))[scripts:])
        elif program in ("Set-Content", "Add-Content"):
            files.edited += _names(operands[:1])
        elif program in ("rm", "mv"):
            files.removed += [] if "--cached" in arguments else operands[: -1 if program == "mv" else None]
        elif program in _PRINTERS:
            files.shown += [word for word in operands if "." in word]
        files.only_looks &= program in (*_PRINTERS, *_SEARCHERS) and not files.edited and not _names(list(targets))
    return files


def _names(words: list[str]) -> list[str]:
    return [word for word in words if not _NOT_A_NAME.search(word)]


def _without_heredocs(command: str) -> str:
    kept = []
    last_line = None
    for line in command.split("\n"):
        if last_line is None:
            kept.append(line)
            opening = _HEREDOC.search(line)
            last_line = opening[1] if opening else None
        elif line.strip() == last_line:
            last_line = None
    return "\n".join(kept)


def _simple_commands(command: str) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yield each command's words, and the files to which its output is sent, each with `>` or `>>`."""
    words: list[str] = []
    targets: dict[str, str] = {}
    previous = ";"
    for word in [*_WORD.findall(command), ";"]:
        if word in _SEPARATORS:
            if words:
                yield words, targets
            words, targets = [], {}
        elif previous in (">", ">>"):
            targets[word.strip("'\"")] = previous
        elif word[0] == ">" and previous in ("1", "2") and words:
            # What goes to the error stream is no text of the command's.
            word = word if words.pop() == "1" else ">&"
        elif word[0] not in "<>#" and previous[0] not in "<>":
            words.append(word.strip("'\""))
        previous = word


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
    files = files_in(command)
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
    """Drop a path's folders, since calls name one file relative to many folders."""
    return path.replace("\\", "/").rpartition("/")[2]


def is_same_file(one: str, other: str) -> bool:
    """True if two paths are equal, or one is absolute and ends with the other."""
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
