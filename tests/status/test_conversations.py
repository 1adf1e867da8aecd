"""Telling conversations apart, and naming their clients."""

import asyncio
import gc
import tracemalloc
from dataclasses import replace

import pytest

from tests.conversations import chat, code, say
from tests.status.helpers import agent, counting_reply, rounds, status_of, user
from versus_proxy.chat import Chat
from versus_proxy.diagnose.bypass import SETTLE_SECONDS
from versus_proxy.history.callers import Caller, caller_of, origin_of
from versus_proxy.status import feed
from versus_proxy.status.conversations import KEPT_CONVERSATIONS, Conversations

WORKSPACE = user("<environment_info>The same for every chat in this workspace</environment_info>")
OK = {"role": "assistant", "content": "Ok."}

VSCODE_ASKS = "The conversation has grown too large for the context window and must be compacted now."
CONTINUE_ASKS = "Please provide a concise summary of our conversation so far, capturing all of it."


def numbers(*bodies, caller=Caller("any")):  # noqa: B008
    conversations = Conversations()
    return [
        conversations.place(replace(origin_of({}, Chat(body)), caller=caller), Chat(body), 0).conversation.number
        for body in bodies
    ]


async def test_two_conversations_on_one_model_stay_apart_through_trims(fake_proxy):
    proxy = await fake_proxy()
    for length in range(9):
        for task, name in (("Fix the parser", "opencode/1.19"), ("Write the docs", "opencode/1.19")):
            body = agent(WORKSPACE, user(task), *rounds(range(length), tokens=400))
            await proxy.chat(body, headers={"User-Agent": name})
    status = await status_of(proxy)
    assert [request["conversation"] for request in status["requests"]] == [1, 2] * 9
    assert [(one["client"], one["turns"]) for one in status["conversations"]] == [("OpenCode", 9)] * 2
    assert status["conversations"][0]["turns_trimmed"] > 2
    assert [(line["client"], line["conversation"]) for line in proxy.log[-2:]] == [("OpenCode", 1), ("OpenCode", 2)]


def test_two_runs_of_one_task_part_where_they_differ():
    runs = [agent(user("Go"), *rounds(range(length), seed)) for length in (1, 2, 3) for seed in (1, 2)]
    assert numbers(*runs) == [1, 2] * 3


def test_a_history_is_known_after_a_leap_a_retry_or_a_new_system_prompt():
    long = [user("Go"), *rounds(range(200))]
    later = agent(*long, system={"role": "system", "content": "It is 12:01"})
    assert numbers(agent(*long[:3]), agent(*long), agent(*long), later) == [1, 1, 1, 1]


def test_a_history_is_known_when_the_client_drops_its_start():
    assert numbers(*(agent(*rounds(range(first, first + 4))) for first in range(4))) == [1] * 4


def test_a_client_that_sends_its_files_last_keeps_its_conversation():
    examples = [user("An example"), {"role": "assistant", "content": "Its answer"}]
    so_far = [user("Add a test"), {"role": "assistant", "content": "Added"}]
    first = agent(*examples, user("files, version 1"), OK, user("Add a test, and mind the format"))
    second = agent(*examples, *so_far, user("files, version 2"), OK, user("Run it, and mind the format"))
    assert numbers(first, second) == [1, 1]


@pytest.mark.parametrize(
    ("asks", "summary"),
    [
        (agent(user("Go"), *rounds(range(6)), user(VSCODE_ASKS)), [user("<conversation-summary>x")]),
        (
            agent(user("all of it"), system={"role": "system", "content": "Summarize the provided coding session"}),
            [user("Context summary: x")],
        ),
        (
            agent(user("Go"), *rounds(range(6)), user(CONTINUE_ASKS)),
            [{"role": "assistant", "content": "x"}, user("continue")],
        ),
    ],
)
def test_a_conversation_goes_on_after_its_summary(asks, summary):
    conversations = Conversations()
    bodies = [agent(user("Go"), *rounds(range(6))), asks, agent(user("Another")), agent(*summary)]
    bodies.append(agent(*summary, *rounds([7])))
    placed = [
        conversations.place(replace(origin_of({}, Chat(body)), caller=Caller("any")), Chat(body), 0) for body in bodies
    ]
    assert [one.conversation.number for one in placed] == [1, 1, 2, 1, 1]
    assert [one.purpose for one in placed] == ["turn", "summary", "turn", "turn", "turn"]
    assert [one.compacted for one in placed] == [False, False, False, True, False]


def test_the_clients_id_joins_what_the_history_cannot_and_parts_what_it_would_join():
    conversations = Conversations()

    def place(body, given):
        placed = conversations.place(origin_of({"X-Claude-Code-Session-Id": given}, Chat(body)), Chat(body), 0)
        return placed.conversation.number, placed.purpose

    main = agent(user("Go"), *rounds(range(4)))
    assert place(main, "a") == (1, "turn")
    assert place(main, "b") == (2, "turn")
    assert place(say("small", "Name this chat"), "a") == (1, "side")
    assert place(agent(*main["messages"][1:], user(VSCODE_ASKS)), "a") == (1, "summary")
    assert place(agent(user("All that went before, in brief")), "a") == (1, "turn")
    assert place(agent(user("A subagent's task"), tools=[{"function": {"name": "grep"}}]), "a") == (3, "turn")


@pytest.mark.parametrize(
    ("user_agent", "body", "name"),
    [
        ("claude-cli/2.1.358 (external, sdk-cli)", say("m"), "Claude Code"),
        ("codex_exec/0.177.3", say("m"), "Codex"),
        ("QwenCode/0.24.4 (linux; x64)", say("m"), "Qwen Code"),
        ("GitHubCopilotChat/0.67.0", say("m"), "VS Code"),
        ("ollama-js/0.6.3", say("m", options={"_conversationId": "1"}), "VS Code"),
        ("ai-sdk-provider-utils/5.0.58", chat("m", [{"role": "system", "content": "You are Cline, and"}]), "Cline"),
        ("curl/8.5.0", say("m"), "curl"),
        ("<b>", say("m"), "unknown"),
    ],
)
def test_the_client_is_named(user_agent, body, name):
    assert caller_of({"User-Agent": user_agent}, Chat(body)).name == name


async def test_single_requests_do_not_push_out_a_conversation_that_goes_on(fake_proxy):
    proxy = await fake_proxy()
    for length in (1, 2):
        await proxy.chat(agent(user("Go"), *rounds(range(length))))
    for number in range(KEPT_CONVERSATIONS + 5):
        await proxy.chat(say("fake", f"Question {number}"))
    status = await status_of(proxy)
    assert len(status["conversations"]) == KEPT_CONVERSATIONS and status["conversations"][-1]["id"] == 1
    assert status["totals"]["conversations"] == KEPT_CONVERSATIONS + 6


async def test_what_is_kept_stops_growing_and_holds_no_text(fake_proxy, monkeypatch):
    monkeypatch.setattr(feed, "KEPT_REQUESTS", 20)
    proxy = await fake_proxy()
    proxy.upstream.reply = counting_reply

    async def kept_after(first, last):
        for number in range(first, last):
            await proxy.chat(agent(user(f"The marmot {number}"), *rounds(range(6), tokens=500), user(code(30))))
            proxy.upstream.requests.clear()
        await status_of(proxy)
        gc.collect()
        ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/versus_proxy/status/*")])
        return sum(trace.size for trace in ours.traces)

    tracemalloc.start()
    try:
        early = await kept_after(0, 45)
        late = await kept_after(45, 90)
    finally:
        tracemalloc.stop()
    assert 0 < late < early * 1.2
    await asyncio.sleep(2 * SETTLE_SECONDS)
    gc.collect()
    messages = [held for held in gc.get_objects() if type(held) is Chat and "marmot" in str(held.messages[1:2])]
    assert not messages
