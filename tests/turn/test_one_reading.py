"""Botches of real models that have one reading are mended at once, and what only looks like them is not."""

import pytest

from tests.conversations import say, tool
from tests.lab.models import Recipe
from tests.turn.cases import text_and_calls
from tests.turn.helpers import call, reply, task
from tests.upstreams import piece
from versus_proxy.turn.lenient_json import UnreadableError, read_whole

TEXT = {"type": "string"}
ONE = {"old": "a", "new": "b"}
EDITS = {"type": "array", "items": {"type": "object", "properties": {"old": TEXT, "new": TEXT}}}
TOOLS = [
    tool("change", path=TEXT, edits=EDITS),
    tool("save", mode=TEXT | {"enum": ["append", "replace"]}),
    tool("bash", command=TEXT),
    tool("view", file_path=TEXT),
]


@pytest.mark.parametrize(
    ("name", "written", "right"),
    [
        ("change", {"path": "x", "edits": ONE}, {"path": "x", "edits": [ONE]}),
        ("change", {"path": "x", "edits": '{"old": "a", "new": "b"}'}, {"path": "x", "edits": [ONE]}),
        ("change", {"edits": [ONE | {"path": "x"}] * 2}, {"path": "x", "edits": [ONE] * 2}),
        ("change", {"edits": ONE | {"path": "x"}}, {"path": "x", "edits": [ONE]}),
        ("save", {"mode": '"append"'}, {"mode": "append"}),
        ("bash", {"command": '"append"'}, {"command": '"append"'}),
        ("change", {"path": "x", "edits": [ONE | {"path": "y"}]}, {"path": "x", "edits": [ONE | {"path": "y"}]}),
    ],
)
async def test_arguments_with_one_reading_take_one_generation(run, name, written, right):
    ran = await run(task(tools=TOOLS), reply(call(name, **written)))
    assert (ran.calls, bool(ran.kinds)) == ([(name, right)], written != right)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("change", {"path": "x", "edits": {"first": ONE}}),
        ("change", {"path": "x", "edits": {}}),
        ("change", {"edits": [ONE | {"path": "x"}, ONE | {"path": "y"}]}),
        ("change", {"edits": [ONE | {"path": "x"}, ONE]}),
        ("save", {"mode": '"appending"'}),
    ],
)
async def test_arguments_with_no_one_reading_are_asked_for_again(run, name, written):
    ran = await run(task(tools=TOOLS), reply(call(name, **written)), reply(call("bash", command="ls")))
    assert ran.calls == [("bash", {"command": "ls"})]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"a": 1]}', {"a": 1}),
        ('{"a": [1]]}', {"a": [1]}),
        ('{file path:<|"|>a b<|"|>,n:1}', {"file path": "a b", "n": 1}),
        ("{path='x', n=2}", {"path": "x", "n": 2}),
        ("{a: true b: 'x=1'}", None),
        ('{"a": 1], "b": 2}', None),
        ('{"a": [{"b": 1]}}', None),
        ('{"code": "x = ["a"]}"}', None),
        ("{command: x=1}", None),
        ("{a: two words}", None),
    ],
)
def test_loose_json_is_read_only_where_it_has_one_meaning(text, value):
    if value:
        assert read_whole(text) == value
    else:
        with pytest.raises(UnreadableError):
            read_whole(text)


@pytest.mark.parametrize("joined", ["bashcommands", "bash", "viewcommand"])
async def test_a_name_that_splits_into_no_tool_and_key_is_not_run(run, joined):
    text = f"<tool_call>{joined}</arg_key><arg_value>ls</arg_value></tool_call>"
    assert (await run(task(tools=TOOLS), *[reply(piece(text))] * 3, facts={"parser": "glm-4.7"})).calls == []


@pytest.mark.parametrize(
    ("family", "pieces", "right"),
    [
        (
            "gemma4",
            ["<|tool_call>", 'call:view{file path:<|"|>a.py<|"|>}', "<tool_call|>"],
            ["view", {"file_path": "a.py"}],
        ),
        ("gemma4", ["<|tool_call>", "call:bash{command='ls'}", "<tool_call|>"], ["bash", {"command": "ls"}]),
        (
            "glm-4.7",
            ["Look.</think>", "<tool_call>bashcommand</arg_key>", "<arg_value>ls</arg_value></tool_call>"],
            ["bash", {"command": "ls"}],
        ),
        (
            "qwen3-vl-instruct",
            ["<tool_call>\n", '{"name": "bash", "arguments": {"command": "ls"]}}', "\n</tool_call>"],
            ["bash", {"command": "ls"}],
        ),
    ],
)
async def test_what_ollamas_parser_fails_on_is_mended(ollama, live_proxy, family, pieces, right):
    ollama.needs((0, 20), "run all of these parsers")
    ollama.add(
        "botcher", Recipe("own", f"TEMPLATE {{{{ .Prompt }}}}\nRENDERER {family}\nPARSER {family}\n", tuple(pieces))
    )
    proxy = await live_proxy()
    answer = await proxy.post("/v1/chat/completions", say("botcher", tools=TOOLS))
    ollama.call("/api/chat", {"model": "botcher", "keep_alive": 0})
    assert text_and_calls(answer.json)[1] == [right]
    # From 0.30 it takes a second try to see a swallowed call. GLM's parser doesn't swallow this one, but misnames it.
    asks_again = ollama.version >= (0, 30) and family != "glm-4.7"
    assert len(proxy.upstream.generations) == (2 if asks_again else 1)
