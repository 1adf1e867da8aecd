"""The example in docs/trim.md is what the trim does."""

import re
from pathlib import Path

from tests.trim.helpers import assistant, filler, logbook_of, step, system, trimmed, user

PAGE = (Path(__file__).parents[2] / "docs" / "trim.md").read_text(encoding="utf-8")


def test_the_example_is_the_logbook_of_its_story():
    def read(path):
        return step("read", filler(1200, path), path=path)

    messages = [
        system(filler(1000)),
        user("Round all totals to cents. Plan it first."),
        *step("get_issue", "Totals are a cent off when a discount applies.", number=7),
        *read("billing.py"),
        assistant("I will round once, in total(), and then run the tests. Shall I?"),
        user("Yes, go ahead."),
        *step("edit", "Edited.", path="billing.py", old_string="return net", new_string="return round(net, 2)"),
        *step("bash", "Exit code 1\nFAILED test_discount - assert 9.99 == 10.00", command="pytest -q"),
        *(message for name in ("tax", "report", "discount", "test_billing") for message in read(f"{name}.py")),
    ]
    result = trimmed(messages, 6144)
    assert re.search(r"```text\n(.*?)\n```", PAGE, re.DOTALL)[1] == logbook_of(result)
    assert result.messages[2:] == messages[-6:]
