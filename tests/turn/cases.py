"""Replies that go wrong, each as a scripted model that says it to one of Ollama's real parsers."""

import json
from dataclasses import dataclass
from pathlib import Path

from tests.lab.models import Recipe

_DATA = json.loads(Path(__file__).with_name("replies.json").read_text())
TOOLS = _DATA["tools"]


@dataclass(frozen=True)
class Case:
    name: str
    # The public report that it is shaped after.
    report: str
    modelfile: str
    pieces: list
    # The calls, or "ask again", "no call" or "unchanged".
    right: object
    num_predict: int | None = None

    def add_to(self, ollama):
        ollama.add(self.name, Recipe("own", _DATA["modelfiles"][self.modelfile], tuple(self.pieces)))

    def request(self):
        """For `/v1/chat/completions`."""
        messages = [{"role": "user", "content": "Go on with the invoice."}]
        limit = {"max_tokens": self.num_predict} if self.num_predict else {}
        return {"model": self.name, "messages": messages, "tools": TOOLS, **limit}


CASES = [Case(name, **fields) for name, fields in _DATA["cases"].items()]


def text_and_calls(completion):
    message = completion["choices"][0]["message"]
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return message.get("content") or "", [[one["name"], json.loads(one["arguments"])] for one in functions]
