"""The files that a shell command plainly reads or writes. What a script does when it runs is unknown."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_HEREDOC = re.compile(r"<<-?\s*['\"\\]?(\w+)")
_WORD = re.compile(r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|<>()])+|>>?&?|<+|[;&|()\n]""", re.DOTALL)
_SEPARATORS = frozenset(";&|()\n")
_IN_PLACE = re.compile(r"-[Enpr0]*i|--in-place")
_NOT_A_NAME = re.compile(r"^/dev/|^$|[$`\n]|^\{\}$")
_READERS = ("cat", "head", "tail", "nl", "sed", "grep", "rg", "ls", "find", "Get-Content")
_CHANGE_ALL = ("rm", "mv", "touch", "tee")
_CHANGE_FIRST = ("Set-Content", "Add-Content", "Out-File")


class Files(NamedTuple):
    shown: list[str]
    changed: list[str]
    # Changed to a text that the command itself spells out.
    replaced: list[str]


def files_in(command: str) -> Files:
    shown: list[str] = []
    changed: list[str] = []
    replaced: list[str] = []
    for words, targets in _simple_commands(_without_heredocs(command)):
        changed += targets
        while words and words[0] in ("sudo", "git"):
            del words[0]
        if not words:
            continue
        program = words[0]
        operands = [word for word in words[1:] if word and not word.startswith("-")]
        if program in ("echo", "printf") or (words == ["cat"] and "<<" in command):
            replaced += [name for name, sign in targets.items() if sign == ">"]
        elif words == ["tee", *operands] and "<<" in command:
            replaced += operands
        if program in ("sed", "perl") and any(map(_IN_PLACE.match, words)):
            scripts = max(1, words.count("-e"))
            changed += operands[scripts:]
        elif program in _CHANGE_ALL:
            changed += operands
        elif program in _CHANGE_FIRST:
            changed += operands[:1]
        elif program == "cp":
            changed += operands[-1:]
        elif program in _READERS:
            shown += [word for word in operands if "." in word]
    changed = [name for name in changed if not _NOT_A_NAME.search(name)]
    return Files(shown, changed, [name for name in replaced if name in changed])


def _without_heredocs(command: str) -> str:
    if "<<" not in command:
        return command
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
    """The words of each, and the files to which its output is sent, each with `>` or `>>`."""
    words: list[str] = []
    targets: dict[str, str] = {}
    previous = ""
    for word in _WORD.findall(command):
        if word in _SEPARATORS:
            yield words, targets
            words, targets = [], {}
        elif previous in (">", ">>"):
            targets[word.strip("'\"")] = previous
        elif word.startswith(">") and previous in ("1", "2") and words:
            del words[-1]
        elif not word.startswith(("<", ">")) and not previous.startswith(("<", ">")):
            words.append(word.strip("'\""))
        previous = word
    yield words, targets
