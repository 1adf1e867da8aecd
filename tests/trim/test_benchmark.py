"""The measures that benchmarks/README.md quotes, on a case that can be worked out by hand."""

import json
import re
from functools import partial
from pathlib import Path

from click.testing import CliRunner

from benchmarks import trim as benchmark
from benchmarks.claude_code_logs import read_log
from benchmarks.trim_baselines import simple_rule, sliding_window
from benchmarks.trim_measures import Conversation, Measures
from tests.conversations import SYSTEM, TASK, tool_round
from tests.trim.helpers import COSTS, FRAME, assistant, rounds, source

READ = tool_round(9, source("app", 50), arguments={"path": "app.py"})
EDIT = tool_round(8, "Done.", "edit", {"path": "app.py", "oldText": source("app", 2), "newText": ""})
MESSAGES = [SYSTEM, TASK, *READ, *EDIT, *rounds(2, 500), *EDIT, assistant("Done.")]


def measured(conversation, shorten):
    measures = Measures(re.compile("^old"))
    measures.take(conversation, shorten)
    return measures


def test_the_simple_rule_keeps_the_task_and_forgets_a_changed_file():
    conversation = Conversation([*MESSAGES[:6], *rounds(4, 500)], COSTS, FRAME)
    measures = measured(conversation, partial(simple_rule, conversation, 1200))
    assert (str(measures.words), str(measures.files)) == ("100.0%", "0.0%")


def test_a_marker_in_an_earlier_edit_is_a_false_example():
    marked = tool_round(8, "Done.", "edit", {"path": "app.py", "newText": "[versus-proxy: removed]"})
    measures = measured(Conversation(MESSAGES, COSTS, FRAME), lambda history: marked if len(history) > 6 else history)
    assert (measures.false_examples.kept, measures.false_examples.of) == (1, 1)


def test_a_log_is_read_without_subagents_summaries_and_a_broken_line():
    def entry(kind, content, **more):
        return json.dumps({"type": kind, "message": {"content": content}} | more)

    lines = [
        entry("user", "Fix it."),
        entry("assistant", [{"type": "text", "text": "Looking."}]),
        entry("assistant", [{"type": "tool_use", "id": "a", "name": "Read", "input": {}}]),
        entry("user", "A subagent's task.", isSidechain=True),
        entry("user", [{"type": "tool_result", "tool_use_id": "a", "content": "text"}]),
        entry("user", "A skill.", isMeta=True),
        entry("user", "A summary.", isCompactSummary=True),
        '{"type": "us',
    ]
    messages, typed = read_log("\n".join(lines))
    assert [message["content"] for message in messages] == ["Fix it.", "Looking.", "text", "A skill."]
    assert typed == ["Fix it."] and messages[1]["tool_calls"][0]["id"] == messages[2]["tool_call_id"]


def test_a_sliding_window_loses_the_task_and_the_file():
    conversation = Conversation(MESSAGES[:4] + MESSAGES[6:], COSTS, FRAME)
    measures = measured(conversation, partial(sliding_window, conversation, 1200))
    assert measures.requests == 2
    assert (str(measures.words), measures.edits.kept, measures.edits.of) == ("0.0%", 0, 1)


def test_a_conversation_file_is_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "qwen_costs", lambda: COSTS)
    (path := tmp_path / "chat.json").write_text(json.dumps(MESSAGES))
    output = CliRunner().invoke(benchmark.main, [str(path), "--window", "1500"]).output
    assert re.search(r"Ollama alone +\d+ +0.0%.*\nSimple rule.*\nversus-proxy +\d+ +100.0%", output)


def test_a_recording_is_measured_at_its_own_window():
    output = CliRunner().invoke(benchmark.main, [str(Path(__file__).parents[2] / "recordings")]).output
    assert re.search(r"Window 4,096 .*\nOllama alone .*\nSimple rule.*\nversus-proxy +\d+ +100.0%", output)
