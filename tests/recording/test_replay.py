"""The shipped recordings, which carry the whole pipeline on a machine with no Ollama."""

import asyncio
import json

import aiohttp
import pytest

from tests.cli.helpers import run_command, server_process
from tests.conversations import agent_chat, say
from tests.dialects.requests import events
from tests.fixtures import post
from tests.recording.helpers import SHIPPED, records, replayed
from tests.upstreams import last, piece, replying
from versus_proxy.tokens.counter import TokenCounter

NAMES = ["fitting", "trimmed", "refused", "wall", "chat", "responses", "anthropic"]


def without_ids(text):
    def steady(value):
        return {
            key: inner
            for key, inner in value.items()
            if key not in ("id", "item_id") and "created" not in key and key != "completed_at"
        }

    parts = events(text) or [json.loads(line) for line in text.splitlines()]
    return json.loads(json.dumps(parts), object_hook=steady)


@pytest.mark.parametrize("name", NAMES)
async def test_todays_proxy_gives_the_recorded_replies_from_ollamas_recorded_side(aiohttp_server, start_proxy, name):
    recorded = records(path := SHIPPED / f"{name}.versus")
    facts = recorded[0].facts
    window = {"context_length": facts.window.tokens} if facts.window.source == "context-length" else {}
    proxy = await start_proxy(await replayed(aiohttp_server, path), **facts.policy, **window)
    for record in recorded:
        reply = await proxy.post(record.request.path, record.request.body)
        assert (reply.status, reply.action) == (record.response.status, record.decision.action)
        assert without_ids(reply.text) == without_ids(record.response.text)


@pytest.mark.parametrize("name", NAMES)
async def test_replay_is_byte_for_byte_and_chunk_for_chunk(aiohttp_server, name):
    url = await replayed(aiohttp_server, path := SHIPPED / f"{name}.versus")
    for record in records(path):
        async with aiohttp.request("POST", url + record.request.path, json=record.request.body) as response:
            chunks = [b""]
            async for data, ends in response.content.iter_chunks():
                chunks[-1] += data
                chunks += [b""] * ends
        assert response.status == record.response.status
        assert [chunk.decode() for chunk in chunks if chunk] == [text for _, text in record.response.chunks]


async def test_recorded_speed_waits_for_each_chunks_time(aiohttp_server):
    record = records(SHIPPED / "fitting.versus")[0]
    url, clock = await replayed(aiohttp_server, SHIPPED / "fitting.versus", speed=1), asyncio.get_running_loop().time
    started = clock()
    await post(f"{url}/api/chat", record.request.body)
    assert clock() - started >= record.response.chunks[-1][0] / 1000 - 0.02


async def test_key_order_and_ids_do_not_matter_but_meaning_does(aiohttp_server):
    url, body = await replayed(aiohttp_server, SHIPPED) + "/api/chat", agent_chat("agent", 2, stream=True)
    other_ids = json.dumps(body | {"options": {"_capturingTokenCorrelationId": "x"}}, sort_keys=True).replace(
        "call_0", "zz"
    )
    assert (await post(url, other_ids.encode())).text == records(SHIPPED / "fitting.versus")[2].response.text

    miss = await post(url, json.dumps(body).replace("src/m1.py", "src/other.py").encode())
    assert (miss.status, miss.json["code"]) == (400, "no_recording")
    assert "differs in 1 of its parts:\nmessages[4]" in miss.json["error"]
    assert "src/m1.py" in miss.json["error"] and "src/other.py" in miss.json["error"]


async def test_repeats_come_in_order_and_other_routes_replay_too(fake_proxy, aiohttp_server, tmp_path):
    proxy = await fake_proxy(record=tmp_path / "r")
    shown = await proxy.post("/api/show", {"model": "fake"})
    for text in "ab":
        proxy.upstream.reply = replying(piece(text), last())
        await proxy.chat(say("fake"))
    url = await replayed(aiohttp_server, tmp_path / "r")
    assert [(await post(f"{url}/api/chat", say("fake"))).json["message"]["content"] for _ in "123"] == list("abb")
    assert (await post(f"{url}/api/show", {"model": "fake"})).text == shown.text
    assert (await post(f"{url}/api/tags", None, "GET")).json["models"][0]["name"] == "fake:latest"


async def test_the_replay_command():
    record = records(SHIPPED / "wall.versus")[0]
    async with server_process("replay", SHIPPED) as (_, url):
        assert (await post(f"{url}/api/chat", record.request.body)).text == record.response.text


async def test_the_shipped_recordings_verify():
    result = await run_command("recording", "verify", SHIPPED)
    assert (result.exit_code, result.output) == (0, "31 turns: 31 the same, 0 changed, 0 skipped\n")


async def test_verify_notices_a_changed_count(monkeypatch):
    count = TokenCounter.count
    monkeypatch.setattr(TokenCounter, "count", lambda self, text: count(self, text) + 1)
    result = await run_command("recording", "verify", SHIPPED / "fitting.versus")
    assert result.exit_code == 1 and "turn 1 (agent) changed:\n  tokens: " in result.output


async def test_verify_answers_what_if_and_says_when_a_figure_is_a_bound():
    result = await run_command("recording", "verify", SHIPPED / "fitting.versus", "--context-length", "2k")
    assert result.exit_code == 1 and "action: pass -> trim" in result.output and "is a bound" in result.output


async def test_the_servers_own_settings_file_changes_nothing(fake_proxy, tmp_path):
    (config := tmp_path / "versus.toml").write_text('context_length = "32k"')
    proxy = await fake_proxy(record=tmp_path / "r", context_length="32k")
    await proxy.chat(say("fake", options={"num_ctx": 4096}))
    assert (await run_command("recording", "verify", tmp_path / "r", "--config", config)).exit_code == 0


async def test_verify_ignores_this_machines_settings(monkeypatch):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "2048")
    assert (await run_command("recording", "verify", SHIPPED / "fitting.versus")).exit_code == 0


async def test_list_shows_each_turn():
    turns = json.loads((await run_command("recording", "list", SHIPPED / "refused.versus", "--json")).stdout)
    assert [(turn["turn"], turn["action"], turn["status"]) for turn in turns] == [(1, "pass", 200), (2, "refuse", 400)]
    assert "wall" in (await run_command("recording", "list", SHIPPED)).output


async def test_the_demo_shows_the_loss_and_its_cure():
    turns = json.loads((await run_command("demo", "--json")).stdout)
    assert turns[0]["alone"]["has_task"] and not turns[-2]["alone"]["has_task"] and not turns[-1]["alone"]["has_tools"]
    assert all(turn["guarded"]["has_task"] and turn["guarded"]["tokens"] <= 3072 for turn in turns)
    assert "task LOST" in (await run_command("demo")).output
