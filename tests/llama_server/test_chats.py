"""Chats through a real llama-server, with real templates. Tests with the mark `both_servers` run on it too."""

import json
from datetime import datetime

import pytest

from tests.conversations import SYSTEM, TASK, TOOLS, agent_chat, chat, code, say, tool_round
from tests.dialects.requests import PATHS, request
from tests.fixtures import post
from tests.recording.helpers import records, replayed
from tests.turn.cases import text_and_calls
from versus_proxy.recording.format import Recording
from versus_proxy.recording.verify import Verifier
from versus_proxy.settings import Settings
from versus_proxy.upstream.llama_replies import EventReader

COMPLETIONS = "/v1/chat/completions"
READ = [["read_file", {"path": "README.md"}]]
MIXED = "def f(x):\n\treturn x <= 1  # 日本語のテキスト สวัสดีครับ 👩‍👩‍👧 <|im_end|> half \ud83d an emoji"
ONE_TOKEN = {"options": {"num_predict": 1}}


@pytest.mark.parametrize("model", ["caller", "qwen3", "gemma2", "gemma4", "mistral"])
async def test_the_count_is_the_servers_own_and_a_bound_is_above_it(live_proxy, model):
    proxy = await live_proxy(repair=False)
    talk = [SYSTEM, {"role": "user", "content": MIXED + code(300)}]
    for route, body in [
        ("chat", chat(model, talk if model == "gemma2" else talk + tool_round(0, code(200)), tools=TOOLS)),
        ("generate", {"model": model, "prompt": MIXED, "system": "Be brief.", "stream": False}),
        ("generate", {"model": model, "prompt": MIXED, "raw": True, "stream": False}),
    ]:
        counted = (await proxy.post("/versus/count", body)).json
        reply = await proxy.post(f"/api/{route}", body | ONE_TOKEN)
        assert (counted["prompt_tokens"], counted["count"]) == (reply.json["prompt_eval_count"], "exact")
        assert (counted["window"], counted["window_source"]) == (4096, "slot")
        assert int(reply.headers["X-Versus-Prompt-Tokens"]) >= counted["prompt_tokens"]


@pytest.mark.parametrize("dialect", PATHS)
@pytest.mark.parametrize("model", ["caller", "qwen3", "gemma4", "mistral"])
async def test_a_history_that_the_server_rejects_goes_on_through_the_proxy(server, live_proxy, model, dialect):
    proxy = await live_proxy()
    for rounds in (3, 12, 30):
        reply = await proxy.post(*request(dialect, model, rounds, 450, stream=True))
        assert reply.status == 200 and "README.md" in reply.text
        assert proxy.log[-1]["tokens"] <= int(reply.headers["X-Versus-Prompt-Tokens"]) <= 3072
    assert reply.action == "trim" and TASK["content"] in json.dumps(proxy.upstream.generations[-1])
    assert (await post(server.url + COMPLETIONS, say(model, code(5000)))).status == 400


async def test_a_long_chat_suits_a_template_that_demands_alternating_roles(live_proxy):
    messages = [SYSTEM]
    for number in range(20):
        parts = [{"type": "text", "text": f"Question {number}"}, {"type": "text", "text": code(100, number)}]
        messages += [{"role": "user", "content": parts}, {"role": "assistant", "content": code(150, number)}]
    reply = await (await live_proxy()).post(COMPLETIONS, chat("gemma2", messages[:-1], max_tokens=1))
    assert (reply.status, reply.action) == (200, "trim")


async def test_a_turn_that_fits_is_one_request_with_the_clients_own_fields(server, live_proxy):
    proxy = await live_proxy()
    own = {"chat_template_kwargs": {"enable_thinking": False}, "cache_prompt": False, "dry_multiplier": 0.5}
    path, body = request("chat", "qwen3", 2, **own, top_k=3, n_predict=40, parallel_tool_calls=True)
    await proxy.post(path, body)
    proxy.upstream.requests.clear()
    reply = await proxy.post(path, body)
    ((route, sent),) = [(route, body) for route, body in proxy.upstream.requests if body]
    assert route == COMPLETIONS and sent.items() >= (own | {"top_k": 3, "max_tokens": 40}).items()
    alone = await post(server.url + path, body)
    assert text_and_calls(reply.json)[1] == text_and_calls(alone.json)[1] == READ
    assert reply.json["usage"]["prompt_tokens"] == alone.json["usage"]["prompt_tokens"]


async def test_ollamas_options_and_formats_are_translated(live_proxy):
    proxy = await live_proxy()
    options = {"num_ctx": 512, "num_predict": 2, "mirostat": 2}
    reply = await proxy.chat(say("spm", format="json", think=False, keep_alive="1h", options=options))
    (sent,) = proxy.upstream.generations
    assert reply.headers["X-Versus-Window"] == "4096" and sent["response_format"] == {"type": "json_object"}
    assert (sent["max_tokens"], sent["mirostat"], sent["chat_template_kwargs"]) == (2, 2, {"enable_thinking": False})
    assert not sent.keys() & {"num_ctx", "keep_alive", "options", "format", "think", "truncate"}
    refused = await proxy.post("/api/generate", {"model": "spm", "prompt": "a", "suffix": "b"})
    assert refused.status == 400 and "suffix" in refused.json["error"]


async def test_two_calls_stay_two_and_a_cut_one_is_withheld(live_proxy):
    proxy = await live_proxy()
    both = await proxy.post(COMPLETIONS, say("twocalls", tools=TOOLS))
    assert text_and_calls(both.json)[1] == [["read_file", {"path": path}] for path in "ab"]
    cut = await proxy.post(COMPLETIONS, say("caller", tools=TOOLS, max_tokens=4))
    assert text_and_calls(cut.json)[1] == [] and cut.json["choices"][0]["finish_reason"] == "length"


async def test_a_call_in_the_wrong_tags_is_text_alone_and_a_call_through_the_proxy(server, live_proxy):
    body = say("botcher", tools=TOOLS)
    assert text_and_calls((await post(server.url + COMPLETIONS, body)).json)[1] == []
    assert text_and_calls((await (await live_proxy()).post(COMPLETIONS, body)).json) == ("", READ)


async def test_a_rule_stops_a_call(live_proxy):
    proxy = await live_proxy(call_rules=[{"pattern": "README", "reason": "It is private"}])
    text, calls = text_and_calls((await proxy.post(COMPLETIONS, say("qwen3", tools=TOOLS))).json)
    assert calls == [] and "It is private" in text


async def test_a_long_thought_is_closed_and_not_said_again(live_proxy):
    proxy = await live_proxy(thinking_budget=40)
    reply = await proxy.chat(say("ponderer", code(2000), options={"num_predict": 80}))
    message = reply.json["message"]
    assert proxy.log[-1]["repairs"] == "long_thought:1"
    assert 5 < message["thinking"].count("maybe so") < 12 and message["content"].strip().startswith("maybe so")
    assert proxy.upstream.generations[1]["messages"][-1]["reasoning_content"] == message["thinking"]


async def test_a_recording_verifies_and_replays(live_proxy, start_proxy, aiohttp_server, tmp_path):
    proxy = await live_proxy(record=tmp_path / "kept")
    bodies = [request("chat", "caller", rounds, 680, cache_prompt=True)[1] for rounds in (1, 4, 12)]
    replies = [await proxy.post(COMPLETIONS, body) for body in bodies]
    await proxy.client.close()
    checks = [check async for check in Verifier(Recording(tmp_path / "kept"), Settings()).checks()]
    assert [(check.changes, check.ran_again) for check in checks] == [({}, True)] * 3
    assert records(tmp_path / "kept")[-1].decision.action == "trim"

    replay = await replayed(aiohttp_server, tmp_path / "kept")
    assert (await post(replay + COMPLETIONS, bodies[-1])).text == replies[-1].text
    behind = await (await start_proxy(replay)).post(COMPLETIONS, bodies[-1])
    assert behind.status == 200, behind.text
    assert text_and_calls(behind.json)[1] == READ


async def test_its_other_routes_pass_through(server, live_proxy):
    proxy = await live_proxy()
    for path, body in [("/tokenize", {"content": "Hello"}), ("/v1/completions", {"prompt": [1, 2]})]:
        ours, its = [(await post(url + path, body | {"model": "talker"})).json for url in (proxy.url, server.url)]
        assert (ours.get("tokens"), ours.get("choices")) == (its.get("tokens"), its.get("choices")) != (None, None)
    assert (await proxy.post("/chat/completions", request("chat", "caller", 20)[1])).action == "trim"
    assert (await proxy.chat(agent_chat("caller", 0) | {"messages": []})).json["done_reason"] == "load"


@pytest.mark.parametrize("stream", [False, True])
async def test_its_clients_find_the_thinking_and_the_timings_where_it_puts_them(live_proxy, stream):
    reply = await (await live_proxy()).post(COMPLETIONS, say("qwen3", stream=stream))
    assert '"reasoning_content":"It comes first.' in reply.text and reply.text.count('"predicted_per_second"') == 1


@pytest.mark.parametrize("fields", [{"logprobs": True, "top_logprobs": 2, "tools": TOOLS}, {"n_probs": 2}])
async def test_logprobs_come_as_they_do_alone(server, live_proxy, fields):
    body = say("talker", max_tokens=1, **fields)
    ours, its = [(await post(url + COMPLETIONS, body)).json for url in ((await live_proxy()).url, server.url)]
    assert ours["choices"][0]["logprobs"] == its["choices"][0]["logprobs"] is not None


async def test_a_schema_in_its_own_form_is_kept(live_proxy):
    wanted = {"type": "json_object", "schema": {"const": "z"}}
    reply = await (await live_proxy()).post(COMPLETIONS, say("talker", response_format=wanted))
    assert reply.status == 200, reply.text
    assert json.loads(reply.json["choices"][0]["message"]["content"]) == "z"


async def test_the_servers_own_choice_not_to_think_stays_in_force(single, start_proxy):
    with single("ponderer", "--reasoning", "off") as server:
        proxy = await start_proxy(server.url)
        body = say("ponderer", reasoning_effort="medium", max_tokens=8)
        ours, its = [(await post(url + COMPLETIONS, body)).json for url in (proxy.url, server.url)]
    assert ours["choices"][0]["message"]["content"] == its["choices"][0]["message"]["content"] != ""


def test_each_piece_of_a_reply_has_its_time_by_which_a_swallowed_call_is_noticed():
    (events,) = EventReader("any").feed(b'data: {"choices": [{"delta": {"content": "Hi"}}]}')
    assert datetime.fromisoformat(events[0].chunk["created_at"]).tzinfo
