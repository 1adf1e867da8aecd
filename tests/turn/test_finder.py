"""Calls in text: what is found, what stays text, and what is held back meanwhile."""

import random
import sysconfig
from pathlib import Path

import pytest

from versus_proxy.turn.finder import CallFinder
from versus_proxy.turn.lenient_json import UnfinishedError, UnreadableError, read_whole
from versus_proxy.turn.notations import PYTHON_STYLE, WrittenCall

JSON = '{"name": "read_file", "arguments": {"path": "a.py"}}'
XML = "<function=read_file>\n<parameter=path>\na.py\n</parameter>\n</function>"
WRITE = "<function=write_file>\n<parameter=path>\na\n</parameter>\n<parameter=content>\n"
INVOKE = '<invoke name="read_file">\n<parameter name="path" string="true">a.py</parameter>\n</invoke>'
READ = WrittenCall("read_file", {"path": "a.py"})
TAGGED = [
    f"<tool_call>\n{JSON}\n</tool_call>",
    f"<tool_call>{JSON}",
    f"<tools>\n{JSON}\n</tools>",
    f"[TOOL_CALLS][{JSON}]",
    '<|python_tag|>{"name": "read_file", "parameters": {"path": "a.py"}}',
    "<tool_call>{'name': 'read_file', 'arguments': {'path': 'a.py',},}</tool_call>",
    '<tool_call>{"name": "read_file", "arguments": "{\\"path\\": \\"a.py\\"}"}}</tool_call>',
    XML,
    f"{XML}\n</tool_call>",
    f"<tool_call>\n{XML}\n</tool_call>",
    XML.replace("</function>", "</tool_call>"),
    XML.replace("</function>", "</parameter>\n</function>"),
    '<function=read_file>{"path": "a.py"}</function>',
    '<|tool_call>call:read_file{path:<|"|>a.py<|"|>}<tool_call|>',
    '[TOOL_CALLS]read_file[ARGS]{"path": "a.py"}',
    "<tool_call>read_file\n<arg_key>path</arg_key>\n<arg_value>a.py</arg_value>\n</tool_call>",
    '<|tool_call_start|>[read_file(path="a.py")]<|tool_call_end|>',
    INVOKE,
    f"<minimax:tool_call>\n{INVOKE}\n</minimax:tool_call>",
    f"<function_calls>{INVOKE}</function_calls>".replace("<", "<｜DSML｜").replace("｜DSML｜/", "/｜DSML｜"),
]
WHOLE_REPLY = [JSON, f"\n[{JSON}]", f"```json\n{JSON}\n```", f'{{"type": "function", "function": {JSON}}}']
WHOLE_REPLY += [f"</tool_response>\n{JSON}\n</tool_call>", f"</think>\n\n{JSON}", f"<call><|x|>{JSON}</think>"]


EVERY_TAG = r"[<\[]"


def run(text, step=1, own_opener=EVERY_TAG):
    """What is shown while the text streams, what is found at its end, and what is left then."""
    finder = CallFinder(("read_file", "write_file").__contains__, own_opener)
    shown = "".join(finder.feed(text[at : at + step]) for at in range(0, len(text), step))
    return shown, finder.calls(), finder.flush()


@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize(
    ("before", "call"),
    [("", call) for call in TAGGED + WHOLE_REPLY] + [("I will read example.py:\n\n", call) for call in TAGGED],
)
def test_a_call_that_ends_the_reply_is_found_and_never_shown(before, call, step):
    shown, reading, _ = run(before + call, step)
    assert (shown, reading.calls, reading.broken) == (before, [READ], None)


@pytest.mark.parametrize("call", TAGGED)
def test_another_models_notation_is_a_call_only_as_the_whole_reply(call):
    assert run(call, own_opener="")[1].calls == [READ]
    shown, reading, left = run(f"Reading it.\n{call}", own_opener="")
    assert (reading, shown + left) == (None, f"Reading it.\n{call}")


@pytest.mark.parametrize("call", TAGGED)
def test_several_calls_are_all_found(call):
    assert run(f"{call}\n{call}\n")[1].calls == [READ, READ]


@pytest.mark.parametrize("before", ["我来修改测试用例：\n", "示例有错。我先读文件：\n"])
def test_words_that_only_resemble_for_example_hide_no_call(before):
    assert run(before + XML)[1].calls == [READ]


def test_a_call_is_found_after_an_example():
    example = f"The form is `{TAGGED[0]}`.\n```\n{XML}\n```\nNow for real.\n"
    shown, reading, _ = run(example + XML)
    assert (shown, reading.calls) == (example, [READ])


@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize(
    "text",
    [
        f"A call looks like this:\n\n```json\n{JSON}\n```\n\nShall I make one?",
        f"Here it is:\n```xml\n{XML}\n```",
        f"Here it is:\n````\n```\n{XML}",
        f"Here it is:\n\n    {TAGGED[1]}",
        f"Qwen writes `{TAGGED[1]}",
        f"> {TAGGED[1]}",
        f"For example:\n\n{XML}",
        *(f"{words}\n{XML}" for words in ("例如：", "Zum Beispiel:", "Por ejemplo:", "Например:", "Ad esempio:")),
        f"You would write {TAGGED[0]}",
        f"{TAGGED[0]} is how a call is written.",
        f"{XML}\n\nThat reads the file.",
        f"I could send this:\n{JSON}",
        f"Never send {XML}",
        f"A weather bot sends this.\n{XML.replace('read_file', 'get_weather')}",
        f"{JSON}\n\nis the call.",
        '{"name": "Alice", "arguments": {"for": 1}}',
        f"<pre>{JSON}</pre> is the call.",
        f"<p>Send this.</p><pre>{JSON}</pre>",
        '[read_file(path="a.py")]',
        '{"name": "read_file", "version": "1.0"}',
        '{"name": "read_file", "arguments": {"path": "a.py"}, "result": "ok"}',
        '{"name": "read_file", "parameters": {"type": "object", "properties": {}}}',
        'Use <tool_call>{"name": <function-name>, "arguments": <args>}</tool_call>',
        '<tool_call>{"name": "read_file", "arguments": ...}</tool_call> is the outline.',
        "a < b and <function=f> and [TOOL_CALLS] and <tool_call>",
    ],
)
def test_examples_and_json_answers_stay_text(text, step):
    shown, reading, left = run(text, step)
    assert (reading, shown + left) == (None, text)


@pytest.mark.parametrize(
    "text",
    [
        "Plain words, a < b, and [1].",
        "<html>\n<body>\nHi",
        '{"name": "Alice", "age": ',
        "```python\nx",
        f"{XML}\n{'So on. ' * 9}",
    ],
)
def test_text_is_held_no_longer_than_it_may_be_a_call(text):
    assert run(text)[0] == text


@pytest.mark.parametrize("call", TAGGED + WHOLE_REPLY)
def test_no_beginning_of_a_call_is_taken_for_a_different_call(call):
    for end in range(len(call)):
        reading = run(call[:end], 1000)[1]
        assert not reading or reading.calls in ([], [READ]), call[:end]


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "write_file", "arguments": {"content": "x = 1}}</tool_call>',
        '<tool_call>{"name": "write_file", "arguments": {"content": "print("hi")"}}</tool_call>',
        "<function=write_file>\n<parameter=path>\na\n<parameter=content>\nb\n</parameter>\n</function>",
        "<function=write_file>\n<parameter=path>\na\n</parameter>\n",
        f"{WRITE}one\n</parameter>\n</tool_call>\n</parameter>\n</function>",
        f"{WRITE}one\n</parameter>\n</function>\n{XML}\n</parameter>\n</function>",
    ],
)
def test_a_call_with_no_one_reading_is_broken(text):
    shown, reading, _ = run(text)
    assert (shown, reading.calls, reading.broken) == ("", [], "write_file")


def test_a_bare_python_list_is_a_call_from_a_model_that_writes_them_so():
    text = """[read_file(path="a.py"), write_file(path='b', content="x = [f()]\\n", lines=[1, 2], force=true)]"""
    written = WrittenCall("write_file", {"path": "b", "content": "x = [f()]\n", "lines": [1, 2], "force": True})
    assert run(text, own_opener=PYTHON_STYLE)[1].calls == [READ, written]
    assert run("[len(line) for line in lines]", own_opener=PYTHON_STYLE)[0] == "[len(line) for line in lines]"


@pytest.mark.parametrize("arguments", ['"a.py"', "path=open('x').read()", "path=b'a'", "**given", 'path="a'])
def test_python_that_is_not_named_literals_is_no_call(arguments):
    reading = run(f"<|tool_call_start|>[read_file({arguments})]<|tool_call_end|>")[1]
    assert (reading.calls, reading.broken) == ([], "read_file")


def test_lenient_json_keeps_every_character_of_a_string():
    assert read_whole("""{a: 'it\\'s "so"\n ', "b": [True, None, -1.5,], c: <|"|>\\n"<|"|>}""") == {
        "a": 'it\'s "so"\n ',
        "b": [True, None, -1.5],
        "c": '\\n"',
    }


@pytest.mark.parametrize("text", ['{"a": "b', '{"a": [1, 2', '{"a": 1', '{"a": tru', '{"a":', '{a:<|"|>b'])
def test_lenient_json_never_closes_what_was_cut_short(text):
    with pytest.raises(UnfinishedError):
        read_whole(text)


@pytest.mark.parametrize(
    "text",
    ['{"a": }', '{"a": b}', '{"a": "C:\\dir"}', '{"a": [1}}', '{"a": NaN}', '{"a": 1e999}', "[" * 120 + "]" * 120],
)
def test_lenient_json_never_guesses(text):
    with pytest.raises(UnreadableError):
        read_whole(text)


def test_nothing_is_found_in_megabytes_of_prose_and_code_wherever_they_end():
    root = Path(__file__).parents[2]
    library = Path(sysconfig.get_path("stdlib"))
    paths = [*root.glob("*.md"), *root.glob("docs/*.md"), *library.glob("*.py"), *library.glob("pydoc_data/*.py")]
    texts = [path.read_text("utf-8") for path in paths]
    assert sum(map(len, texts)) > 4_000_000
    for text in texts:
        finder = CallFinder(lambda name: True, None)
        shown = []
        for line in text.splitlines(keepends=True):
            shown.append(finder.feed(line))
            assert finder.calls() is None, line
        assert "".join(shown) + finder.flush() == text


def test_scrambled_calls_raise_nothing_and_lose_no_text():
    chance = random.Random(0)
    for _ in range(3000):
        pieces = []
        for call in chance.choices(TAGGED + WHOLE_REPLY, k=chance.randint(1, 4)):
            cut = chance.randrange(len(call))
            noise = chance.choice(["", "\n", '"', "'", "\\", "{", "}", "[", "]", ":", ",", "`", "\ud83d", "1", "\0"])
            pieces.append(call[:cut] + noise + call[cut + chance.choice([0, 1, 5, 99]) :])
        text = "".join(pieces)
        shown, _, left = run(text, chance.choice([3, 20, 1000]))
        assert shown + left == text
