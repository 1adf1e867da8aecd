"""Replay under `match="turns"`."""

import asyncio
import json
from contextlib import ExitStack

import pytest

from tests.conversations import SYSTEM, TASK, agent_chat, code, png, tool, tool_round
from tests.dialects.requests import BODIES, request
from tests.fixtures import post
from tests.recording.helpers import replayed
from tests.upstreams import last, piece, replying
from versus_proxy.settings import Settings
from versus_proxy.testing import recorded_ollama

DIALECTS = ["ollama", *BODIES]
RESULT = code(20, 1)
PASSED = "Exit code 0\n2 passed in 0.32s"


def asked(dialect, changes=None, rounds=2, **fields):
    """The path and the body of a chat whose last result is PASSED, with texts changed."""
    path, body = "/api/chat", agent_chat("fake", rounds, 20) | fields
    if dialect != "ollama":
        path, body = request(dialect, "fake", rounds, 20, **fields)
    text = json.dumps(body)
    for old, new in [(RESULT, PASSED), *(changes or {}).items()]:
        assert rounds < 2 or json.dumps(old)[1:-1] in text
        text = text.replace(json.dumps(old)[1:-1], json.dumps(new)[1:-1])
    return path, json.loads(text)


@pytest.fixture
def replay_of(fake_proxy, aiohttp_server, folder):
    """Records chats, of which the nth is answered with "Reply n", and returns a function that asks the replay."""

    async def record(*chats, match="turns"):
        proxy = await fake_proxy(record=folder)
        for number, (path, body) in enumerate(chats, 1):
            proxy.upstream.reply = replying(piece(f"Reply {number}"), last())
            assert (await proxy.post(path, body)).status == 200

        async def ask(chat):
            return await post(ask.url + chat[0], chat[1])

        ask.url = await replayed(aiohttp_server, folder, match=match)
        return ask

    return record


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_system_prompts_wrappers_and_the_text_of_results_may_differ(replay_of, dialect):
    ask = await replay_of(asked(dialect))
    reminder = "<system-reminder>\nToday is Tuesday.\n</system-reminder>\n"
    changes = {
        "0.32s": "0.20s",
        SYSTEM["content"]: "It is another day.",
        TASK["content"]: reminder + TASK["content"],
        "Read a file from the workspace.": "Reads one file.",
    }
    assert "Reply 1" in (await ask(asked(dialect, changes))).text


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("to billing", "to accounts", "step 0, the user's words"),
        ("src/m1.py", "src/other.py", "step 2, the model's calls"),
        ("Exit code 0", "Exit code 1", "step 2, the results"),
    ],
)
async def test_another_task_call_or_exit_code_is_a_miss_that_shows_the_difference(replay_of, dialect, old, new, shown):
    ask = await replay_of(asked(dialect))
    miss = await ask(asked(dialect, {old: new}))
    assert miss.status == 400 and f"differs in 1 of its parts:\\n{shown}" in miss.text


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_missing_step_or_another_tool_is_a_miss(replay_of, dialect):
    ask = await replay_of(asked(dialect))
    assert "step 2, the model's calls" in (await ask(asked(dialect, rounds=1))).text
    assert "read_file write_file" in (await ask(asked(dialect, tools=[tool("read_file"), tool("write_file")]))).text


async def test_an_error_flag_is_a_miss(replay_of):
    ask = await replay_of(asked("anthropic"))
    path, body = asked("anthropic")
    body["messages"][2]["content"][0]["is_error"] = True
    assert "step 1, the results" in (await ask((path, body))).text


def with_result(text):
    return "/api/chat", {"model": "fake", "messages": [TASK, *tool_round(0, text)]}


@pytest.mark.parametrize("code", ['"exit_code": 0', '"exitCode": 0', '"returncode": 0', '"metadata": {"exit_code": 0}'])
async def test_an_exit_code_in_a_json_result_counts(replay_of, code):
    ask = await replay_of(with_result(f'{{"output": "took 1s", {code}}}'))
    assert "Reply 1" in (await ask(with_result(f'{{"output": "took 2s", {code}}}'))).text
    failed = with_result(f'{{"output": "took 1s", {code.replace("0", "2")}}}')
    assert "step 1, the results" in (await ask(failed)).text


@pytest.mark.parametrize(
    "text", ["# Notes\n\nThe script ends with exit code 1 on an error.\nMore.", '{"cases": [{"exit_code": 1}]}']
)
async def test_a_file_that_only_speaks_of_exit_codes_may_differ(replay_of, text):
    ask = await replay_of(with_result(text))
    assert "Reply 1" in (await ask(with_result(text.replace("1", "2")))).text


async def test_an_exact_match_wins_and_others_come_in_order(replay_of):
    first, second, new = (asked("ollama", {"0.32s": took}) for took in ("1s", "2s", "3s"))
    ask = await replay_of(first, second)
    assert "Reply 1" in (await ask(new)).text
    assert "Reply 2" in (await ask(new)).text
    assert "Reply 1" in (await ask(first)).text


async def test_an_exact_match_leaves_the_other_reply(replay_of):
    answer, title, new = (asked("ollama", {SYSTEM["content"]: text}) for text in ("Monday", "Give a title", "Tuesday"))
    ask = await replay_of(answer, title)
    assert "Reply 2" in (await ask(title)).text
    assert "Reply 1" in (await ask(new)).text


async def test_another_image_or_format_is_a_miss(replay_of):
    def showing(width, **fields):
        return "/api/chat", {"model": "fake", "messages": [TASK | {"images": [png(width)]}]} | fields

    ask = await replay_of(showing(8))
    assert "the user's images" in (await ask(showing(9))).text
    assert "parts:\\nformat" in (await ask(showing(8, format="json"))).text


async def test_an_exact_miss_says_whether_turns_would_match(replay_of):
    ask = await replay_of(asked("anthropic"), match="exact")
    timing, task = await ask(asked("anthropic", {"0.32s": "0.20s"})), await ask(asked("anthropic", {"billing": "x"}))
    assert (timing.status, task.status) == (400, 400)
    assert "--match turns" in timing.text and "--match turns" not in task.text


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_proxy_in_front_of_the_replay_matches_by_turns_too(replay_of, start_proxy, dialect):
    proxy = await start_proxy((await replay_of(asked(dialect))).url)
    assert "Reply 1" in (await proxy.post(*asked(dialect, {"0.32s": "0.20s"}))).text
    assert "the user's words" in (await proxy.post(*asked(dialect, {"billing": "accounts"}))).text


@pytest.mark.parametrize("mode", ["none", "missing"])
async def test_a_chat_that_a_proxy_in_front_trimmed_replays_without_ollama(
    ollama, start_proxy, unused_tcp_port, tmp_path, mode
):
    async def chat(mode, upstream, result_tokens):
        settings = Settings(upstream=upstream, context_length=4096)
        with ExitStack() as stack:
            recording = recorded_ollama(tmp_path / "a.versus", mode, settings, match="turns")
            url = await asyncio.to_thread(stack.enter_context, recording)
            proxy = await start_proxy(url, context_length=4096, state_dir=tmp_path / mode)
            reply = await proxy.post(*request("anthropic", "caller", 12, result_tokens))
        assert (reply.status, reply.action) == (200, "trim"), reply.text
        return [block.get("input") or block.get("text") for block in reply.json["content"]]

    recorded = await chat("all", ollama.url, 400)
    assert await chat(mode, f"127.0.0.1:{unused_tcp_port}", 700) == recorded
