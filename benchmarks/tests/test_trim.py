"""The measures that benchmarks/README.md quotes, on a case that can be worked out by hand."""

import json
import re
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks import trim as benchmark
from benchmarks.claude_code_logs import read_log
from benchmarks.pi_transcripts import is_transcript, read_transcript
from benchmarks.trim_baselines import simple_rule, sliding_window
from benchmarks.trim_measures import Conversation, Measures
from tests.conversations import SYSTEM, TASK, tool_round
from tests.trim.helpers import COSTS, FRAME, assistant, rounds, source, with_thinking

READ = tool_round(9, source("app", 50), arguments={"path": "app.py"})
EDIT = tool_round(8, "Done.", "edit", {"path": "app.py", "oldText": source("app", 2), "newText": ""})
MESSAGES = [SYSTEM, TASK, *READ, *EDIT, *rounds(2, 500), *EDIT, assistant("Done.")]


def measured(conversation, shorten):
    measures = Measures(re.compile("^old"), 1200)
    measures.take(conversation, shorten)
    return measures


def test_the_simple_rule_keeps_the_task_and_forgets_a_changed_file():
    conversation = Conversation([*MESSAGES[:6], *rounds(4, 500)], COSTS, FRAME)
    measures = measured(conversation, partial(simple_rule, conversation, 1200))
    assert (str(measures.words), str(measures.files)) == ("100.0%", "0.0%")


@pytest.mark.parametrize(("shown", "share"), [("all", "66.7%"), ("latest", "33.3%"), ("none", "0.0%")])
def test_a_long_thought_counts_if_the_template_shows_its_end(shown, share):
    thoughts = [rounds(1, start=number, thinking=source(f"thought{number}", 20)) for number in range(3)]
    messages = [SYSTEM, TASK, *thoughts[0], *thoughts[1], TASK, *thoughts[2], *rounds(1, thinking="Short.")]
    conversation = Conversation(messages, with_thinking(shown), FRAME)
    measures = measured(conversation, lambda history: history[:2] + history[4:] if history == messages else history)
    assert str(measures.thoughts) == share


def test_a_transcript_of_pis_is_read_with_its_thinking_and_nested_edits():
    edit = {"path": "app.py", "edits": [{"oldText": source("app", 2), "newText": ""}]}
    blocks = [
        {"type": "thinking", "thinking": "Why?"},
        {"type": "toolCall", "id": "a", "name": "edit", "arguments": edit},
    ]
    entries = [
        {"role": "user", "content": [{"type": "text", "text": source("app", 9)}]},
        {"role": "compactionSummary", "summary": "So far."},
        {"role": "assistant", "content": blocks, "stopReason": "toolUse"},
        {"role": "toolResult", "toolCallId": "a", "content": [{"type": "text", "text": "Edited."}]},
    ]
    assert is_transcript(entries) and not is_transcript(MESSAGES)
    _, reply, result = messages = read_transcript(entries)
    assert (reply["thinking"], result["content"]) == ("Why?", "Edited.")
    edits = measured(Conversation(messages, COSTS, FRAME), lambda history: history[1:]).edits
    assert (edits.kept, edits.of) == (0, 1)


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
