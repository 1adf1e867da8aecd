"""One job for a real client, with enough reading between its steps to fill a window several times."""

import sys
from dataclasses import dataclass

from tests.clients.scripted import ScriptedModel
from tests.clients.tracker import ISSUE

TASK = "Round all totals to cents, as issue 7 asks. Plan it first."
AGREEMENT = "Yes, go ahead."
CORRECTION = "No, the function must be called to_cents. Then have a subagent look for other callers."
QUESTION = "What is left to do?"
SKILL_RULE = "Amounts are rounded in one place only."
HOUSE_RULE = "Money in this folder is never a float once it is rounded."
PLAN = (
    "My plan:\n1. Add billing/money.py, with one function that rounds to cents.\n"
    "2. Use it in billing/totals.py.\n3. Run the tests, and mend what fails.\nShall I go ahead?"
)
SUBTASK = "Read the last parts of the project, and say whether any of them rounds money."
FINDING = "No other file rounds money."
RENAMED = "The function is called to_cents now."
FAILURE = "AssertionError: 9.99 is not 10.00"
REPORT = "Totals are rounded to cents now, and the test passes."
CHANGED = ("billing/money.py", "billing/totals.py")
SKILL = f"---\nname: money\ndescription: How this project handles money.\n---\n{SKILL_RULE}\n"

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
    **{f"{folder}/skills/money/SKILL.md": SKILL for folder in (".claude", ".agents", ".qwen")},
    "billing/AGENTS.md": f"{HOUSE_RULE}\n",
    "billing/CLAUDE.md": f"{HOUSE_RULE}\n",
    "billing/totals.py": f"from billing import money\n\n\ndef total(price, discount):\n{OLD_TOTAL}\n",
    "check.py": (
        "from decimal import Decimal\nfrom billing.totals import total\n\n"
        "print(''.join(f'case {number} is fine\\n' for number in range(150)), flush=True)\n"
        "found = total(Decimal('19.99'), Decimal('0.5'))\n"
        "assert found == 10, f'{found} is not 10.00'\nprint('all passed')\n"
    ),
}
CHECK = f"{sys.executable} -B check.py 2>&1"


@dataclass(frozen=True)
class Move:
    # An answer; a call; or a function that makes one of them from the prompt, or None if there is nothing to do.
    does: object
    # What no model could have made it without.
    facts: tuple = ()


def parts(hands, project):
    """The model's moves after each of the user's four messages."""

    def at(name):
        return str(project / name)

    def browse(first, last):
        return [Move(hands.read(at(f"part{number}.py"))) for number in range(first, last)]

    money, totals = map(at, CHANGED)
    renamed_total = NEW_TOTAL.replace("cents", "to_cents")
    planning = [
        Move(hands.skill(project), (TASK, "money")),
        *map(Move, hands.get_issue),
        Move(hands.read(totals)),
        *browse(1, 6),
        Move(PLAN, (ISSUE, SKILL_RULE)),
    ]
    working = [
        Move(hands.read(totals), (AGREEMENT,)),
        Move(hands.write(money, MONEY), (PLAN, SKILL_RULE)),
        Move(hands.edit(totals, OLD_TOTAL, NEW_TOTAL), (PLAN, OLD_TOTAL)),
        Move(hands.run(CHECK)),
        *browse(6, 26),
        Move(hands.read(money), (TASK, AGREEMENT, ISSUE, PLAN, FAILURE, *CHANGED)),
        Move(hands.edit(money, OLD_ROUNDING, NEW_ROUNDING), (OLD_ROUNDING,)),
        Move(hands.run(CHECK)),
        Move(REPORT, ("all passed",)),
    ]
    correcting = [
        Move(hands.edit(money, "def cents(amount):", "def to_cents(amount):"), (CORRECTION, "def cents(amount):")),
        Move(hands.read(totals)),
        Move(hands.edit(totals, NEW_TOTAL, renamed_total), (NEW_TOTAL.strip(),)),
        Move(hands.subagent(SUBTASK)),
        *browse(26, 30),
        Move(lambda prompt: None if FINDING in prompt else hands.wait(prompt)),
        Move(hands.run(CHECK), (FINDING,)),
        Move(RENAMED, ("all passed",)),
    ]
    after_a_break = [Move("Nothing is left.", (QUESTION, TASK, CORRECTION, REPORT, RENAMED, *CHANGED))]
    return {TASK: planning, AGREEMENT: working, CORRECTION: correcting, QUESTION: after_a_break}


def subagents_moves(hands, project):
    return [
        *(Move(hands.read(str(project / f"part{number}.py")), (SUBTASK,)) for number in range(30, 34)),
        Move(FINDING),
    ]


class Worker(ScriptedModel):
    """Makes the moves that it has been given. It gives up when a prompt lacks a fact that the next one needs."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.moves = []
        self.subagents_moves = []
        self.missing = []

    def _kind(self, body):
        kind = super()._kind(body)
        said = "".join(message.get("content", "") for message in body["messages"] if message["role"] == "user")
        if kind == "round" and SUBTASK in said and TASK not in said:
            return "subagent" if self.subagents_moves else "side"
        return "side" if kind == "round" and not self.moves else kind

    def _answer(self, kind, prompt):
        if kind not in ("round", "subagent"):
            return super()._answer(kind, prompt)
        moves = self.moves if kind == "round" else self.subagents_moves
        self.missing += [fact for fact in moves[0].facts if fact not in prompt]
        if self.missing:
            return {"content": "I can't go on."}
        if callable(moves[0].does):
            done = moves[0].does(prompt)
            if done is None:
                del moves[0]
                return self._answer(kind, prompt)
        else:
            done = moves.pop(0).does
        if isinstance(done, str):
            return {"content": done}
        name, arguments = done
        return {"tool_calls": [{"id": f"call_{len(self.history)}", "function": {"name": name, "arguments": arguments}}]}

    def _worth_keeping(self):
        return (TASK, CORRECTION, ISSUE, REPORT, RENAMED, *CHANGED)
