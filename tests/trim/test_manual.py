"""The example in docs/trim.md is what the trim does."""

import json
import re
from pathlib import Path

from tests.conversations import tool_round
from tests.trim.helpers import assistant, filler, step, system, trimmed, user

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "trim.md").read_text(encoding="utf-8")
TEST_OUTPUT = "\n".join(["F.......", *["    total = round(net, 2)"] * 90, "FAILED test_discount", "1 failed, 7 passed"])


def example_in(page):
    return re.search(r"```text\n(.*?)\n```", page, re.DOTALL)[1]


def shows(text, example):
    """A line of three dots in the example stands for any text."""
    parts = [re.escape(" ".join(part.split())) for part in re.split(r"(?m)^ *\.\.\.$", example)]
    return bool(re.search(".*".join(parts), " ".join(text.split())))


def written_out(message):
    thought = f"<think>{message['thinking']}</think>" if "thinking" in message else ""
    calls = [call["function"] for call in message.get("tool_calls", ())]
    called = [f"{call['name']} {json.dumps(call['arguments'])}" for call in calls]
    return " ".join([message["role"], thought, message["content"], *called])


def read(path, **more):
    return tool_round(900, filler(1400, path), "read_file", {"path": path}, **more)


def test_the_examples_are_the_prompt_of_their_story():
    messages = [
        system(filler(1000)),
        user("Round all totals to cents. Plan it first."),
        *step("get_issue", "Totals are a cent off when a discount applies.", number=7),
        *read("billing.py"),
        *read("report.py", thinking="Each line is rounded, so the discount loses a cent."),
        assistant("I will round once, in total(), and then run the tests. Shall I?"),
        user("Yes, go ahead."),
        *step("edit_file", "Edited.", path="billing.py", old="return net", new="return round(net, 2)"),
        *(message for number in range(8) for message in read(f"part{number}.py")),
        *tool_round(900, TEST_OUTPUT, "bash", {"command": "pytest -q"}, thinking="Only total() rounds now."),
        *(message for name in ("tax", "discount", "test_billing") for message in read(f"{name}.py")),
    ]
    prompt = "\n".join(map(written_out, trimmed(messages, 6144).messages))
    assert shows(prompt, example_in(PAGE))
    assert shows(prompt, example_in((ROOT / "README.md").read_text(encoding="utf-8")))
    assert not shows(prompt, example_in(PAGE).replace("billing.py", "other.py"))
