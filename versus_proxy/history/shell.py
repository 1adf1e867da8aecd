"""The files that a shell command plainly prints, edits or removes. What other programs do is unknown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import dropwhile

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
