"""One job for a real client: a plan, edits and a failing test, with enough reading between them to fill a window."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from tests.clients.scripted import ScriptedModel

REQUESTS = ("Round all totals to cents, as issue 7 asks. Plan it first.", "Yes, go ahead.", "What is left to do?")
ISSUE = "Totals are a cent off when a discount applies."
HOUSE_RULE = "Money in this folder is never a float once it is rounded."
PLAN = (
    "My plan:\n1. Add billing/money.py, with one function that rounds to cents.\n"
    "2. Use it in billing/totals.py.\n3. Run the tests, and mend what fails.\nShall I go ahead?"
)
FAILURE = "AssertionError: 9.99 is not 10.00"
REPORT = "Totals are rounded to cents now, and the test passes."

MONEY = """from decimal import ROUND_DOWN as ROUNDING
from decimal import Decimal


def cents(amount):
    return amount.quantize(Decimal("0.01"), ROUNDING)
"""
OLD_TOTAL = "    return price * (1 - discount)"
NEW_TOTAL = "    return money.cents(price * (1 - discount))"
OLD_ROUNDING = "from decimal import ROUND_DOWN as ROUNDING"
NEW_ROUNDING = "from decimal import ROUND_HALF_UP as ROUNDING"
PROJECT = {
    "issues/7.txt": f"{ISSUE}\n",
    "billing/AGENTS.md": f"{HOUSE_RULE}\n",
    "billing/CLAUDE.md": f"{HOUSE_RULE}\n",
    "billing/totals.py": f"from billing import money\n\n\ndef total(price, discount):\n{OLD_TOTAL}\n",
    "check.py": (
        "from decimal import Decimal\nfrom billing.totals import total\n\n"
        "for number in range(150):\n    print('case', number, 'is fine')\n"
        "found = total(Decimal('19.99'), Decimal('0.5'))\n"
        "assert found == 10, f'{found} is not 10.00'\nprint('all passed')\n"
    ),
}
CHECK = f"{sys.executable} -Bu check.py 2>&1"


@dataclass(frozen=True)
class Hands:
    """A client's tools. Each gives a tool's name and its arguments."""

    read: Callable
    write: Callable
    edit: Callable
    run: Callable


def _named_tools(names, path, old, new):
    read, write, edit, run = names
    return Hands(
        lambda file: (read, {path: file}),
        lambda file, text: (write, {path: file, "content": text}),
        lambda file, before, after: (edit, {path: file, old: before, new: after}),
        lambda command: (run, {"command": command, "description": "Run it"}),
    )


def _shell(command):
    return "exec_command", {"cmd": command}


def _patch(*lines):
    return _shell("\n".join(["apply_patch <<'END'", "*** Begin Patch", *lines, "*** End Patch", "END"]))


HANDS = {
    "claude-code": _named_tools(("Read", "Write", "Edit", "Bash"), "file_path", "old_string", "new_string"),
    "opencode": _named_tools(("read", "write", "edit", "bash"), "filePath", "oldString", "newString"),
    "qwen-code": _named_tools(
        ("read_file", "write_file", "edit", "run_shell_command"), "file_path", "old_string", "new_string"
    ),
    "codex": Hands(
        lambda file: _shell(f"cat {file}"),
        lambda file, text: _patch(f"*** Add File: {file}", *(f"+{line}" for line in text.splitlines())),
        lambda file, before, after: _patch(f"*** Update File: {file}", "@@", f"-{before}", f"+{after}"),
        _shell,
    ),
}


def moves(hands, project):
    """Each is a call or an answer, and the facts without which a model could not have made it."""

    def at(name):
        return str(project / name)

    def browse(first, last):
        return [(hands.read(at(f"part{number}.py")), ()) for number in range(first, last)]

    changed = ("billing/money.py", "billing/totals.py")
    return [
        (hands.read(at("issues/7.txt")), REQUESTS[:1]),
        (hands.read(at("billing/totals.py")), ()),
        *browse(1, 8),
        (PLAN, (ISSUE,)),
        (hands.read(at("billing/totals.py")), ()),
        (hands.write(at("billing/money.py"), MONEY), (PLAN,)),
        (hands.edit(at("billing/totals.py"), OLD_TOTAL, NEW_TOTAL), (PLAN, OLD_TOTAL)),
        (hands.run(CHECK), ()),
        *browse(8, 36),
        (hands.read(at("billing/money.py")), (*REQUESTS[:2], ISSUE, PLAN, FAILURE, *changed)),
        (hands.edit(at("billing/money.py"), OLD_ROUNDING, NEW_ROUNDING), (OLD_ROUNDING,)),
        (hands.run(CHECK), ()),
        (REPORT, ("all passed",)),
        *browse(36, 56),
        ("Nothing is left.", (*REQUESTS, REPORT, *changed)),
    ]


class Worker(ScriptedModel):
    """Makes its moves in order, and notes each fact that a prompt lacked."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.moves = []
        self.missing = []

    def _work(self):
        move, facts = self.moves[self.rounds]
        self.rounds += 1
        self.missing += [(self.rounds, fact) for fact in facts if fact not in self.history[-1].prompt]
        if isinstance(move, str):
            self.finishes += 1
            return {"content": move}
        name, arguments = move
        return {"tool_calls": [{"id": f"call_{self.rounds}", "function": {"name": name, "arguments": arguments}}]}
