"""Replies that SmolLM3-3B really made, as Ollama passed them on. Some are shortened."""

import pytest

from tests.conversations import tool
from tests.lab.models import CHATML
from tests.turn.helpers import call, reply, task
from tests.upstreams import piece

TEXT = {"type": "string"}
TOOLS = [tool("write_file", path=TEXT, content=TEXT), tool("run", command=TEXT)]
WRITE = '{"name": "write_file", "arguments": {"content":"MAX=5\\n", "path":"limits.py"}}'
WRITTEN = ("write_file", {"content": "MAX=5\n", "path": "limits.py"})


@pytest.fixture
def says(run):
    async def says(text):
        second_try = reply(call(WRITTEN[0], **WRITTEN[1]))
        return await run(task(tools=TOOLS), reply(*map(piece, text)), second_try, facts={"template": CHATML})

    return says


@pytest.mark.parametrize(
    "text", [WRITE, f"</tool_call>\n{WRITE}\n</tool_response>", f"<tool_response>\n{WRITE}\n</tool_call>"]
)
async def test_a_call_in_the_wrong_tags_or_in_none_is_that_call(says, text):
    ran = await says(text)
    assert (ran.said.text, ran.calls, len(ran.sent)) == ("", [WRITTEN], 1)


@pytest.mark.parametrize(
    "text",
    [
        '</tool_call>\n{"name": "write_file", "arguments": {"path": "config.py", "content": '
        "'''# config.py\nimport time\n\nTIMEOUT = 60\n'''}\n</tool_response>",
        '{\n  "name": "write_file",\n  "arguments": {\n    "path": "config.py",\n    "content": "TIMEOUT = 60\\n"\n'
        '               "PORT = 8080\\n"\n  }\n}',
    ],
    ids=["Python's quotes", "strings side by side"],
)
async def test_what_has_no_one_reading_is_asked_for_again(says, text):
    ran = await says(text)
    assert (ran.said.text, ran.calls, len(ran.sent)) == ("", [WRITTEN], 2)


@pytest.mark.parametrize(
    "text",
    [
        f"The command to execute is:\n{WRITE}",
        "Missing the command argument in your run request. Please provide a valid shell command to execute.\n\n"
        'For example:\n\n{"name": "run", "arguments": {"cmd":"ls -l src"}} \n',
        'The correct syntax should be {"name": "run", "arguments": {"command": "<valid_shell_command>"}}.',
        'I can solve this math problem without any tools.\n\n{\n    "name": "math_problem",\n    "arguments": {\n'
        '        "problem": "17 + 25"\n    }\n}',
    ],
    ids=["meant as a call", "an example", "a placeholder", "no such tool"],
)
async def test_json_after_prose_stays_text_since_it_is_as_often_an_example(says, text):
    ran = await says(text)
    assert (ran.said.text, ran.calls, len(ran.sent)) == (text, [], 1)
