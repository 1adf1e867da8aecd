"""The example in docs/trim.md is what the trim does."""

import re
from pathlib import Path

from tests.trim.helpers import assistant, filler, logbook_of, step, system, trimmed, user

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "trim.md").read_text(encoding="utf-8")


def example_in(page):
    return re.search(r"```text\n(.*?)\n```", page, re.DOTALL)[1]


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
    assert example_in(PAGE) == logbook_of(result)
    assert result.messages[2:] == messages[-6:]


def test_the_readme_shows_parts_of_that_example_in_their_order():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    parts = [part.strip() for part in example_in(readme).split("...")]
    assert re.fullmatch(".*".join(map(re.escape, parts)), example_in(PAGE).partition("\n\nGo on")[0], re.DOTALL)
