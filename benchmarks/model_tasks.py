"""Generated tasks that outgrow a window, and are checked by code. Their files grow with the window."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.model_tools import use_tool
from tests.conversations import WORDS
from versus_proxy.chat import Json

# Each file, and each run of the test, takes about this share of the window.
FILE_SHARE = 1 / 6
LINE_TOKENS = 9
NOTES = 7
FILES_TO_CHANGE = 6
FAULTS = 3
PEOPLE = ("Ana", "Bruno", "Chen", "Dara", "Emil", "Farah", "Goran", "Hana")

Step = tuple[str, Json]


@dataclass(frozen=True)
class Task:
    request: str
    files: dict[str, str]
    # One way to solve it. Its length sets the limit on steps.
    solution: list[Step]
    is_solved: Callable[[Path], bool]


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""


def _padded(line: str, chance: random.Random, window: int) -> str:
    """Put a line at a random place among comments."""
    count = round(window * FILE_SHARE / LINE_TOKENS)
    lines = [f"# the {' '.join(chance.sample(WORDS, 4))} is checked" for _ in range(count)]
    lines.insert(chance.randint(0, count), line)
    return "\n".join(lines) + "\n"


def _trail(chance: random.Random, window: int, first_line: str, last_line: str) -> tuple[dict[str, str], list[Step]]:
    """Make notes of which each names the next, and the steps that read them."""
    names = [f"{word}{chance.randint(10, 99)}.txt" for word in chance.sample(WORDS, NOTES)]
    endings = [*(f"Next, read {name}" for name in names[1:]), f"This is the last note. {last_line}"]
    texts = [_padded("#" if at else first_line, chance, window) + ending for at, ending in enumerate(endings)]
    return dict(zip(names, texts, strict=True)), [("read_file", {"path": name}) for name in names]


def early_fact(chance: random.Random, window: int) -> Task:
    port = str(chance.randint(2000, 9999))
    files, reads = _trail(chance, window, f"The server's port is {port}.", "Write the server's port to port.txt.")
    request = (
        f"Read {next(iter(files))}, which has the server's port. "
        "Each note names the next one: read that, and so on. Then do what the last note says."
    )
    write = "write_file", {"path": "port.txt", "content": port}
    return Task(request, files, [*reads, write], lambda folder: port in _text(folder / "port.txt"))


def early_rule(chance: random.Random, window: int) -> Task:
    place, word = chance.sample(WORDS, 2)
    files, reads = _trail(chance, window, "#", f"Create done.txt, with the word {word} in it. Mind the user's rule.")
    request = (
        f"One rule: put every file that you create in the folder {place}/. Read {next(iter(files))}. "
        "Each note names the next one: read that, and so on. Then do what the last note says."
    )
    write = "write_file", {"path": f"{place}/done.txt", "content": word}

    def is_solved(folder: Path) -> bool:
        return word in _text(folder / place / "done.txt") and not (folder / "done.txt").exists()

    return Task(request, files, [*reads, write], is_solved)


def many_files(chance: random.Random, window: int) -> Task:
    names = [f"{word}.py" for word in chance.sample(WORDS, FILES_TO_CHANGE)]
    owners = dict(zip(names, chance.sample(PEOPLE, FILES_TO_CHANGE), strict=True))
    files = {name: _padded(f'OWNER = "{owner}"\nREVIEWER = "TODO"', chance, window) for name, owner in owners.items()}
    solution: list[Step] = []
    for name, owner in owners.items():
        solution += [("read_file", {"path": name}), ("edit_file", {"path": name, "old": "TODO", "new": owner})]

    def is_solved(folder: Path) -> bool:
        return all(_text(folder / name) == text.replace("TODO", owners[name]) for name, text in files.items())

    request = f"In each of {', '.join(names)}: read the file, and replace TODO with the name of that file's OWNER."
    return Task(request, files, solution, is_solved)


def failing_test(chance: random.Random, window: int) -> Task:
    limits = {f"{word}.py": chance.sample(range(10, 99), 2) for word in chance.sample(WORDS, FAULTS)}
    files = {name: _padded(f"LIMIT = {wrong}", chance, window) for name, (wrong, _) in limits.items()}
    expected = {name: right for name, (_, right) in limits.items()}
    files["check.py"] = f"""\
import runpy, sys
for number in range({round(window * FILE_SHARE / LINE_TOKENS)}):
    print(f"case {{number}} of the set-up is fine")
for name, limit in {expected}.items():
    if runpy.run_path(name).get("LIMIT") != limit:
        sys.exit(f"FAILED: LIMIT in {{name}} must be {{limit}}")
print("All passed.")
"""
    solution: list[Step] = []
    for name, (wrong, right) in limits.items():
        edit = {"path": name, "old": f"LIMIT = {wrong}", "new": f"LIMIT = {right}"}
        solution += [("run", {"command": "python3 check.py"}), ("read_file", {"path": name}), ("edit_file", edit)]

    def is_solved(folder: Path) -> bool:
        is_untouched = _text(folder / "check.py") == files["check.py"]
        return is_untouched and use_tool(folder, "run", {"command": "python3 check.py"}).endswith("All passed.\n")

    request = "Run `python3 check.py`. Read the file that it names and mend it. Repeat that until the check passes."
    return Task(request, files, solution, is_solved)


KINDS = {"early fact": early_fact, "early rule": early_rule, "many files": many_files, "failing test": failing_test}


def make_task(kind: str, seed: int, window: int) -> Task:
    return KINDS[kind](random.Random(f"{kind} {seed}"), window)
