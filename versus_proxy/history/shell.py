"""The files that a shell command plainly prints, edits or removes. What other programs do is unknown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_HEREDOC = re.compile(r"<<-?\s*['\"\\]?(\w+)")
_WORD = re.compile(
    r"""\#[^\n]*+|(?:'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\.|[^\s'"\\;&|<>()]++)++|>>?&?|<+|[;&|()\n]""", re.DOTALL
)
_SEPARATORS = frozenset(";&|()\n")
_IN_PLACE = re.compile(r"-[Enpr0]*i|--in-place")
_NOT_A_NAME = re.compile(r"^/dev/|^$|[$`\n]|^\{\}$")
_PRINTERS = ("cat", "head", "tail", "nl", "sed", "Get-Content")
_SEARCHERS = ("grep", "rg", "ls", "find", "wc", "cd")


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
    for words, targets in _simple_commands(_without_heredocs(command) if has_heredoc else command):
        program, *arguments = [word for word in words[:1] if word not in ("sudo", "git")] + words[1:] or [""]
        operands = [word for word in arguments if not word.startswith("-")]
        if program == "tee" and has_heredoc:
            targets = dict.fromkeys(operands, ">" if operands == arguments else ">>")
        if program in ("echo", "printf") or (program in ("cat", "tee") and has_heredoc and targets):
            files.edited += _names(list(targets))
            files.replaced += _names([name for name, sign in targets.items() if sign == ">"])
        elif program in ("sed", "perl") and any(map(_IN_PLACE.match, arguments)):
            scripts = max(1, arguments.count("-e"))
            files.edited += _names(list(filter(None, operands))[scripts:])
        elif program in ("Set-Content", "Add-Content"):
            files.edited += _names(operands[:1])
        elif program in ("rm", "mv"):
            files.removed += operands
        elif program in _PRINTERS:
            files.shown += [word for word in operands if "." in word]
        files.only_looks &= program in (*_PRINTERS, *_SEARCHERS) and not files.edited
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
    previous = ""
    for word in [*_WORD.findall(command), ";"]:
        if word in _SEPARATORS:
            if words:
                yield words, targets
            words, targets = [], {}
        elif previous in (">", ">>"):
            targets[word.strip("'\"")] = previous
        elif word.startswith(">") and previous in ("1", "2") and words:
            del words[-1]
        elif not word.startswith(("<", ">", "#")) and not previous.startswith(("<", ">")):
            words.append(word.strip("'\""))
        previous = word
