"""The worked example in docs/trim.md is what the trim does."""

import re
from pathlib import Path

from tests.conversations import tool_round
from tests.trim.helpers import COSTS, assistant, filler, source, system, trimmed, user

PAGE = (Path(__file__).parents[2] / "docs" / "trim.md").read_text(encoding="utf-8")
BUDGET = 6144


def example():
    edit = {"path": "billing.py", "old": source("billing", 40), "new": source("rounded", 40)}
    return [
        system(filler(1000)),
        user("Round all totals to cents."),
        *tool_round(1, filler(900), "run", {"command": "git log"}),
        *tool_round(2, source("billing", 100), "read", {"path": "billing.py"}),
        *tool_round(3, source("report", 80), "read", {"path": "report.py"}),
        *tool_round(4, filler(600), "run", {"command": "pytest"}),
        user("Leave the public names alone."),
        *tool_round(5, "Done.", "edit", edit),
        *tool_round(6, filler(500), "run", {"command": "pytest"}),
        assistant("One test still fails."),
        user("Fix it."),
        *tool_round(7, source("test", 40), "read", {"path": "test_billing.py"}),
    ]


def test_each_row_of_the_example_has_the_sizes_and_the_marker_that_the_trim_gives():
    rows = re.findall(r"^\| (\d+) \|[^|]*\| ([\d,]+) \| ([\d,]+) \|([^|]*)\|$", PAGE, re.MULTILINE)
    messages = example()
    result = trimmed(messages, BUDGET)
    starts = [place for place, message in enumerate(messages) if message["role"] != "tool"]
    assert len(rows) == len(starts)
    for (_, before, after, why), start, end in zip(rows, starts, [*starts[1:], None], strict=True):
        sent = result.messages[start:end]
        assert before == f"{sum(map(COSTS.message, messages[start:end])):,}"
        assert after == f"{sum(map(COSTS.message, sent)):,}"
        assert re.findall(r"\[versus-proxy.*?]", why) == re.findall(r"\[versus-proxy.*?]", str(sent))
    assert f"{result.untrimmed:,}" in PAGE and f"{result.tokens:,}" in PAGE
