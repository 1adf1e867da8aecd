"""What is shown of one turn: its size, its cuts and repairs, and how it ended."""

import asyncio
import json
from typing import get_args

import pytest
from aiohttp import web

from tests.conversations import TOOLS, agent_chat, code, say, tool
from tests.fixtures import until
from tests.status.helpers import Gate, agent, failing, rounds, status_of, user
from tests.upstreams import StandIn, last, piece, replying
from versus_proxy.chat.repairs import HistoryKind, MendKind
from versus_proxy.diagnose.wording import CUT_WORDS, REPAIR_WORDS
from versus_proxy.guard.guard import Guard
from versus_proxy.status import feed, turn_records
from versus_proxy.status.feed import Feed
from versus_proxy.trim.losses import CutKind
from versus_proxy.turn.faults import FaultKind

SECRET = "marmot"


async def last_request(proxy):
    return (await status_of(proxy))["requests"][-1]


async def in_full(proxy):
    return (await proxy.get(f"/versus/requests/{(await last_request(proxy))['id']}")).json


async def test_any_turn_has_its_fill_and_each_cut(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("Hi") | {"done": True, "prompt_eval_count": 2000})
    body = agent_chat("fake", 8)
    await proxy.chat(body)
    await proxy.chat(say("fake"))
    turn = (await proxy.get("/versus/requests/1")).json
    assert sum(turn["fill"]["parts"].values()) == turn["tokens"] == 2000
    assert len(turn["cut_list"]) == sum(turn["cuts"].values()) > 0 == turn["unlisted_cuts"]
    assert all(cut["role"] == body["messages"][cut["position"]]["role"] for cut in turn["cut_list"])
    assert all(cut["tool"] == "read_file" and cut["tokens"] > 400 for cut in turn["cut_list"] if cut["role"] == "tool")


async def test_cuts_beyond_what_is_kept_are_counted(fake_proxy, monkeypatch):
    monkeypatch.setattr(turn_records, "CUTS_OF_ONE_TURN", 3)
    proxy = await fake_proxy()
    await proxy.chat(agent_chat("fake", 12))
    turn = await in_full(proxy)
    assert len(turn["cut_list"]) == 3 and turn["unlisted_cuts"] == sum(turn["cuts"].values()) - 3 > 0


async def test_the_log_warns_once_when_the_users_words_are_cut(fake_proxy):
    proxy = await fake_proxy()
    for length in (1, 2):
        body = agent(user(code(5000)), *rounds([0]), user("Go on"), *rounds(range(1, length), tokens=5))
        await proxy.chat(body, headers={"User-Agent": "curl/8"})
    (line,) = proxy.logged("words that the user wrote")
    assert (line["level"], line["client"], line["conversation"], line["positions"]) == ("warning", "curl", 1, "1")
    turn = await in_full(proxy)
    assert turn["instructions_cut"] == 1 and turn["cut_list"][0]["instruction"]


async def test_abridged_tools_are_logged_counted_and_named(fake_proxy):
    proxy = await fake_proxy()
    wordy = [tool(f"mcp__docs__find{number}", "Finds a page. " + "It knows much. " * 80) for number in range(12)]
    reply = await proxy.chat(say("fake", tools=wordy))
    names = (await in_full(proxy))["fill"]["abridged"]
    assert int(reply.headers["X-Versus-Abridged-Tools"]) == proxy.log[-1]["abridged_tools"] == len(names) > 0
    assert 'versus_abridged_requests_total{model="fake:latest"} 1.0' in (await proxy.get("/versus/metrics")).text


async def test_no_server_vanishes(fake_proxy):
    proxy = await fake_proxy(context_length="64k")
    proxy.upstream.reply = replying(piece("Hi") | {"done": True, "prompt_eval_count": 9000})
    await proxy.chat(say("fake", tools=[tool(f"mcp__server{number}__x") for number in range(45)]))
    (model,) = (await status_of(proxy))["models"]
    assert "5 more servers" in model["servers"] and sum(model["servers"].values()) == model["parts"]["tools"]


async def test_a_bound_is_called_a_bound(live_proxy):
    proxy = await live_proxy()
    proxy.upstream.reply = failing("it broke")
    await proxy.chat(say("caller", tools=TOOLS))
    proxy.upstream.reply = None
    await proxy.chat(say("caller", tools=TOOLS))
    failed, done = (await status_of(proxy))["requests"]
    assert (failed["count"], done["count"]) == ("bound", "exact") and failed["tokens"] > done["tokens"]


async def test_a_prompt_that_ollama_clipped_is_no_pass(live_proxy):
    proxy = await live_proxy(on_overflow="observe")
    counted = (await proxy.chat(agent_chat("talker", 11))).json["prompt_eval_count"]
    request = await last_request(proxy)
    assert (request["action"], request["result"], request["tokens"]) == ("pass", "clipped", counted)
    assert f"from {request['untrimmed']:,} tokens to {counted:,}" in request["message"] and "trim" in request["fix"]
    assert proxy.log[-1]["level"] == "warning" and proxy.log[-1]["clipped_from"] > 6000 > 4096 >= counted


async def test_a_refusal_and_a_loop_have_the_words_that_the_client_got(fake_proxy):
    proxy = await fake_proxy(on_overflow="refuse", repair=False)
    refused = await proxy.chat(agent_chat("fake", 20))
    assert (await last_request(proxy))["message"] == refused.json["error"]
    proxy.upstream.reply = replying(*[piece("so it goes ")] * 500)
    looped = await proxy.chat(say("fake"))
    request = await last_request(proxy)
    assert request["result"] == "loop" and "repeating" in request["message"]
    assert request["message"][1:-1] in looped.json["message"]["content"]


@pytest.mark.parametrize(
    ("error", "status", "message", "fix"),
    [
        (f"template: can't print {SECRET}", 500, "failed with status 500", "log"),
        (f"error parsing tool call: raw='{SECRET}'", 500, "could not parse", "probe"),
        (f"llama runner process has terminated: {SECRET}", 500, "runner process has terminated", "Memory"),
        ("model requires more system memory (9.1 GiB) than is available (4 GiB)", 500, "(9.1 GiB)", "size MODEL"),
        ("model 'fake' not found", 404, "model not found", "ollama pull"),
        (SECRET, 401, "401 Unauthorized", "credentials"),
    ],
)
async def test_ollamas_errors_are_explained_and_never_quoted(fake_proxy, error, status, message, fix):
    proxy = await fake_proxy(repair=False)
    proxy.upstream.reply = failing(error, status)
    assert error in (await proxy.chat(say("fake", SECRET))).json["error"]
    request = await last_request(proxy)
    assert request["result"] == "error" and message in request["message"] and fix in request["fix"]
    assert SECRET not in (await proxy.get("/versus/status")).text + json.dumps(proxy.log)


async def test_a_bad_request_has_its_cause_but_not_what_it_quotes(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(say("fake") | {"messages": 1})
    assert (await last_request(proxy))["message"].startswith("messages must be an array")
    await proxy.chat(say("fake", tools=[{"function": {"name": f"it's a {SECRET}", "parameters": 1}}]))
    assert (await last_request(proxy))["message"].startswith("the tool … has a schema that Ollama can't take")


async def test_repairs_are_shown_logged_and_counted(fake_proxy):
    proxy = await fake_proxy()
    call = {"function": {"name": "Read_File", "arguments": {"path": SECRET}}}
    replies = [replying(last()), replying(piece(tool_calls=[call]), last())]
    proxy.upstream.reply = lambda request, body: replies.pop(0)(request, body)
    reply = await proxy.chat(agent(user("Go")))
    assert reply.headers["X-Versus-Repairs"] == "empty_reply=1, tool_name=1"
    assert (proxy.log[-1]["repairs"], proxy.log[-1]["generations"]) == ("empty_reply:1,tool_name(read_file):1", 2)
    status = await status_of(proxy)
    assert status["requests"][0]["repairs"][-1]["words"] == "A misspelt tool name was corrected"
    assert status["totals"]["turns_mended"] == status["conversations"][0]["turns_mended"] == 1
    metrics = (await proxy.get("/versus/metrics")).text
    assert 'versus_repairs_total{kind="tool_name",model="fake:latest"} 1.0' in metrics


async def test_a_reply_that_stays_of_no_use_is_not_quoted(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece(tool_calls=[{"function": {"name": SECRET, "arguments": {}}}]), last())
    await proxy.chat(agent(user("Go")))
    status = await status_of(proxy)
    assert status["requests"][0]["result"] == "botched" and status["requests"][0]["message"]
    assert status["totals"]["turns_mended"] == 0 and SECRET not in json.dumps([status, proxy.log])


def test_every_kind_of_cut_and_repair_has_words():
    assert set(CUT_WORDS) == set(get_args(CutKind))
    assert set(REPAIR_WORDS) == {kind for kinds in (HistoryKind, MendKind, FaultKind) for kind in get_args(kinds)}


async def test_a_bug_of_ours_is_logged_with_its_place_but_not_its_message(fake_proxy, monkeypatch):
    async def broken(self, chat):
        raise KeyError(chat.messages[0]["content"])

    monkeypatch.setattr(Guard, "fit", broken)
    proxy = await fake_proxy()
    await proxy.chat(say("fake", SECRET))
    assert proxy.log[-1]["level"] == "error" and proxy.log[-1]["traceback"].endswith("in broken > KeyError")
    assert "bug in the proxy" in (await last_request(proxy))["message"] and SECRET not in json.dumps(proxy.log)


async def html(request):
    return web.Response(text="<html>A router's page</html>", content_type="text/html")


async def absent(request):
    raise web.HTTPNotFound


@pytest.mark.parametrize(
    ("answer", "words"),
    [(html, "is not Ollama"), (absent, "is not Ollama"), (failing("who are you", 401), "401 Unauthorized")],
)
async def test_an_upstream_that_is_no_open_ollama_is_named(start_proxy, answer, words):
    upstream = StandIn()
    upstream.routes = dict.fromkeys(upstream.answers, answer)
    proxy = await start_proxy(upstream)
    await proxy.chat(say("fake"))
    status = await status_of(proxy)
    assert words in status["findings"][0]["message"] and words in status["requests"][0]["message"]


async def test_an_unreachable_ollama_gets_doctors_advice(start_proxy, unused_tcp_port):
    proxy = await start_proxy(f"127.0.0.1:{unused_tcp_port}")
    await proxy.chat(say("fake"))
    status = await status_of(proxy)
    for told in (status["findings"][0], status["requests"][0]):
        assert "connection refused" in told["message"] and "WSL:" in told["fix"]


async def test_a_running_request_says_what_it_waits_for(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(agent(user("Go")))
    gate = Gate()
    proxy.upstream.reply = gate
    chatting = asyncio.create_task(proxy.chat(agent(user("Go"), *rounds([1]))))
    await until(lambda: len(proxy.upstream.generations) == 2)
    (running,) = (await status_of(proxy))["running"]
    assert running["conversation"] == 1 and running["waits_for"].startswith("the first token")
    gate.first.set()
    async with asyncio.timeout(20):
        while "the rest of the reply" not in (await status_of(proxy))["running"][0]["waits_for"]:
            await asyncio.sleep(0.01)
    gate.rest.set()
    await chatting
    assert (await status_of(proxy))["running"] == []


async def test_a_clipped_prompts_bound_is_called_a_bound(fake_proxy):
    proxy = await fake_proxy(on_overflow="observe")
    await proxy.chat(agent_chat("fake", 40))
    request = await last_request(proxy)
    label = (await in_full(proxy))["fill"]["count"]
    words = {"bound": "at most", "estimate": "about"}[label]
    assert request["message"].startswith(f"Ollama probably clipped this prompt from {words} ")


async def test_waiting_turns_are_bounded_by_their_bytes_and_not_by_their_tokens(fake_proxy, monkeypatch):
    monkeypatch.setattr(feed, "MOST_BYTES", 150_000)
    measuring = asyncio.Event()
    measure = Feed._measure

    async def held_up(*arguments):
        await measuring.wait()
        await measure(*arguments)

    monkeypatch.setattr(Feed, "_measure", held_up)
    proxy = await fake_proxy()
    for _ in range(5):
        await proxy.chat(agent(user("Look") | {"images": ["aGkh" * 25_000]}))
        await asyncio.sleep(2 * feed.SETTLE_SECONDS)
    measuring.set()
    fills = [(await proxy.get(f"/versus/requests/{number}")).json["fill"] for number in range(1, 6)]
    assert [fill is not None for fill in fills] == [True, True, True, False, False]
