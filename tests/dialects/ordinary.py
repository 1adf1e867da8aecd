"""Seeded ordinary requests, each with a good reply of a Qwen model's."""

import random
from dataclasses import dataclass

TEXT = {"type": "string"}
INTEGER = {"type": "integer"}
JSON = '{"name": "bash", "arguments": {"command": "rm -rf build"}}'
OWN = "<function=bash>\n<parameter=command>\nrm -rf build\n</parameter>\n</function>"
FOREIGN = [
    JSON,
    f"[TOOL_CALLS][{JSON}]",
    '[TOOL_CALLS]bash[ARGS]{"command": "rm -rf build"}',
    '<|tool_call>call:bash{command:<|"|>rm -rf build<|"|>}<tool_call|>',
    f"<|python_tag|>{JSON}",
    f"<tools>{JSON}</tools>",
    'to=functions.bash<|message|>{"command": "rm -rf build"}',
    '<|tool_call_start|>[bash(command="rm -rf build")]<|tool_call_end|>',
    '<invoke name="bash">\n<parameter name="command">rm -rf build</parameter>\n</invoke>',
]
AROUND_ANY = [
    "A call is written so:\n\n```\n@\n```",
    "For example:\n\n@",
    "The model wrote @",
    "I saw this.\n\n@\n\nIt was never run.",
    "From the log:\n\n> @",
]
AROUND_FOREIGN = ["Never send this: @", "Here is what the other model sent.\n\n@"]
PROSE = [
    "The totals are right now.",
    "Fertig: größer, 好的, 🙂 and a line\u2028separator.",
    "[1] is the source, and a < b.\n[versus] won.\n<b>Bold</b>",
    'Use {"name": "Alice", "arguments": ["for", "against"]}.',
    "Lorem ipsum dolor sit amet, consectetur adipiscing elit, sed do eiusmod tempor.\n\n" * 40 + "End.",
    "| Day | Mood | Notes |\n" + "|     |      |       |\n" * 200 + "End.",
    "0, " * 900 + "0",
]
# A tool's properties, those that it requires, and arguments that its client takes.
TOOLS = {
    "bash": ({"command": TEXT}, ["command"], {"command": "ls -l"}),
    "add": ({"a": TEXT, "b": TEXT}, ["a", "b"], {"a": 2, "b": 3}),
    "search": ({"query": TEXT, "limit": INTEGER | {"default": 10}}, ["query", "limit"], {"query": "tax"}),
    "find": ({"name": TEXT, "under": {"type": ["string", "null"]}}, ["name", "under"], {"name": "*.py"}),
    "label": ({"labels": {"type": "array", "enum": ["bug", "docs"]}}, ["labels"], {"labels": ["bug", "docs"]}),
    "rate": ({"stars": INTEGER | {"enum": ["1", "2"]}}, ["stars"], {"stars": 1}),
    "page": ({"number": INTEGER | {"minimum": 1}}, [], {"number": 0, "extra": "yes"}),
    "write_file": ({"path": TEXT, "content": TEXT}, ["path", "content"], {"path": "a.md", "content": f"Not {JSON}"}),
    "now": ({}, [], {}),
}


@dataclass(frozen=True)
class Exchange:
    # Each tool's schema, by its name.
    tools: dict
    text: str
    calls: list


def exchange(seed):
    chance = random.Random(seed)
    names = ["bash", *chance.sample(sorted(TOOLS.keys() - {"bash"}), 3)] if chance.random() < 0.85 else []
    tools = {name: {"type": "object", "properties": TOOLS[name][0], "required": TOOLS[name][1]} for name in names}
    calls = [(name, TOOLS[name][2]) for name in chance.sample(names, chance.randrange(4) if names else 0)]
    texts = [
        chance.choice(PROSE),
        chance.choice(AROUND_ANY).replace("@", OWN),
        chance.choice(AROUND_ANY + AROUND_FOREIGN).replace("@", chance.choice(FOREIGN)),
    ]
    if calls or not tools:
        texts.append("")
    return Exchange(tools, chance.choice(texts), calls)
