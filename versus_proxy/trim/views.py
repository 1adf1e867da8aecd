"""What each call showed of a file, and how much of that no later call has shown again or replaced."""

from dataclasses import dataclass
from itertools import repeat

# Shorter lines, such as a closing bracket, are found everywhere.
SHORTEST_LINE = 12
# Lines are compared in texts up to this long.
COMPARED = 200_000
# What tools put before the lines of a file: indentation, line numbers and their separators.
LINE_PREFIX = " \t0123456789:|-→"


@dataclass(eq=False, slots=True)
class View:
    """The text of a file in one call and its results: what it read, or what it wrote."""

    texts: list[str]
    lines: int = 0
    # The lines of which it is still the newest view.
    current: int = 0

    @property
    def is_replaced(self) -> bool:
        """Whether later calls have shown again, or replaced, every line of it."""
        return self.lines > 0 and self.current == 0


class FileViews:
    """All the views of one file. A file that only one call is about is never split into lines."""

    def __init__(self) -> None:
        self._newest: dict[str, View] = {}
        self._waiting: list[View] = []

    def add(self, view: View) -> None:
        self._waiting.append(view)
        if self._newest or len(self._waiting) > 1:
            self._compare()

    def has_shown(self, text: str) -> bool:
        self._compare()
        lines = lines_of(text)
        return bool(lines) and lines <= self._newest.keys()

    def forget(self, text: str) -> None:
        """These lines were replaced, so no view is current for them."""
        for line in lines_of(text):
            if view := self._newest.pop(line, None):
                view.current -= 1

    def _compare(self) -> None:
        newest = self._newest
        for view in self._waiting:
            lines = set().union(*map(lines_of, view.texts))
            view.lines = view.current = len(lines)
            for line in lines:
                if earlier := newest.get(line):
                    earlier.current -= 1
                newest[line] = view
        self._waiting.clear()


def lines_of(text: str) -> set[str]:
    lines = map(str.lstrip, text[:COMPARED].splitlines(), repeat(LINE_PREFIX))
    return {line for line in lines if len(line) >= SHORTEST_LINE}
