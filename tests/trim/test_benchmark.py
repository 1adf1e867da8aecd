"""The measures that docs/trim.md quotes, on a case that can be worked out by hand."""

import json
import re
from functools import partial
from pathlib import Path

from click.testing import CliRunner

from benchmarks import trim as benchmark
from benchmarks.trim_measures import Conversation, Measures, sliding_window
from tests.conversations import SYSTEM, TASK, tool_round
from tests.trim.helpers import COSTS, FRAME, assistant, rounds, source

READ = tool_round(9, source("app", 50), arguments={"path": "app.py"})
EDIT = tool_round(8, "Done.", "edit", {"path": "app.py", "oldText": source("app", 2), "newText": ""})
MESSAGES = [SYSTEM, TASK, *READ, *EDIT, *rounds(2, 500), *EDIT, assistant("Done.")]


def test_a_sliding_window_loses_the_task_and_the_file():
    conversation = Conversation(MESSAGES[:4] + MESSAGES[6:], COSTS, FRAME)
    measures = Measures(conversation, partial(sliding_window, conversation, 1200), re.compile("^old"))
    assert len(measures.sizes) == 2 and max(measures.sizes) <= 1200
    assert (str(measures.words), measures.edits.kept, measures.edits.of) == ("0.0%", 0, 1)


def test_a_conversation_file_is_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "qwen_costs", lambda: COSTS)
    (path := tmp_path / "chat.json").write_text(json.dumps(MESSAGES))
    output = CliRunner().invoke(benchmark.main, [str(path), "--window", "1500"]).output
    assert re.search(r"Ollama alone +\d+ +0.0%.*\nversus-proxy +\d+ +100.0%", output)


def test_a_recording_is_measured_at_its_own_window():
    output = CliRunner().invoke(benchmark.main, [str(Path(__file__).parents[2] / "recordings")]).output
    assert re.search(r"Window 4,096 .*\nOllama alone .*\nversus-proxy +\d+ +100.0%", output)
