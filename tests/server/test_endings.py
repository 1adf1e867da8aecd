"""The wall, a parser's error and a collapse: the user always learns why a turn ended."""

import asyncio
import json
from dataclasses import replace

import pytest
from aiohttp import web

from tests.conversations import TOOLS, agent_chat, code, say
from tests.fixtures import post
from tests.lab.models import MODELS, call
from tests.upstreams import last, piece, replying, streamed
from versus_proxy.server import visit
from versus_proxy.status.board import Board
from versus_proxy.turn.mender import Mender

BAD_CALL = piece(tool_calls=[{"function": {"name": "read_file", "arguments": {}}}])


def text_of(lines):
    return "".join(line["message"]["content"] for line in lines)


async def test_a_call_cut_off_at_the_wall_is_silent_alone_and_explained_through_the_proxy(ollama, live_proxy):
    ollama.needs((0, 17), "parse the scripted thinking")
    alone = (await post(f"{ollama.url}/api/chat", say("caller", tools=TOOLS, options={"num_predict": 4}))).json
    assert (alone["message"]["content"].strip(), alone["done_reason"]) == ("I will read it now.", "length")
    assert "tool_calls" not in alone["message"]

    # A thought in so little room would be closed first.
    script = ("I will read", " it now.\n\n", *call("read_file", path="a"))
    ollama.add("blurter", replace(MODELS["caller"], script=script))
    proxy = await live_proxy(reserve=4)
    body = say("blurter", code(300), tools=TOOLS, stream=True, think=False)
    body["options"] = {"num_ctx": (await proxy.post("/versus/count", body)).json["prompt_tokens"] + 4}
    lines = (await proxy.chat(body)).lines
    window = body["options"]["num_ctx"]
    assert text_of(lines).startswith("I will read it now.")
    assert f"[versus-proxy: out of room. The prompt took {window - 4} of {window} tokens" in text_of(lines)
    assert "a tool call may have been cut" in text_of(lines)
    assert ([line["done"] for line in lines].count(True), lines[-1]["done_reason"]) == (1, "length")
    assert proxy.log[-1]["ending"] == "wall"
    assert (await proxy.chat(body | {"stream": False})).json["message"]["content"] == text_of(lines)


@pytest.mark.both_servers
async def test_an_endless_reply_stops_inside_the_window(live_proxy):
    reply = (await (await live_proxy(context_length=512)).chat(say("rambler"))).json
    assert 384 < reply["prompt_eval_count"] + reply["eval_count"] <= 512
    assert reply["done_reason"] == "length" and "out of room" in reply["message"]["content"]


@pytest.mark.both_servers
async def test_the_clients_own_limit_is_not_remarked_on(live_proxy):
    reply = (await (await live_proxy()).chat(say("caller", tools=TOOLS, options={"num_predict": 4}))).json
    assert reply["done_reason"] == "length" and "[versus-proxy" not in reply["message"]["content"]


async def test_the_last_chunks_own_text_comes_before_the_notice(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("One"), last(reason="length") | {"message": piece(" two")["message"]})
    lines = (await proxy.chat(say("fake", stream=True))).lines
    assert text_of(lines).startswith("One two\n\n[versus-proxy") and text_of(lines).endswith("]")


@pytest.mark.parametrize("chunks", [[piece("{"), last(reason="length")], [piece("so it goes ")] * 900])
async def test_structured_output_never_gets_text(fake_proxy, chunks):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(*chunks)
    reply = await proxy.chat(say("fake", format="json"))
    assert reply.json["done_reason"] == "length" and "versus-proxy" not in reply.text


@pytest.mark.parametrize("mid_stream", [True, False])
async def test_a_parsers_error_is_called_out_of_room_only_if_the_room_was_used(fake_proxy, mid_stream):
    async def reply_to(raw, **fields):
        async def as_status(*_):
            return web.json_response(error, status=500)

        error = {"error": f"error parsing tool call: raw='{raw}', err=unexpected end of JSON input"}
        proxy.upstream.reply = replying(piece("Writing."), error) if mid_stream else as_status
        reply = (await proxy.chat(say("fake", tools=TOOLS, **fields))).json
        return reply["done_reason"], reply["message"]["content"].partition("[versus-proxy: ")[2][:24]

    proxy = await fake_proxy()
    assert await reply_to(code(5000)) == ("length", "out of room. The prompt ")
    assert await reply_to('{"path": "a') == ("stop", "the model's tool call co")
    assert await reply_to(code(100), options={"num_predict": 90}) == ("length", "the reply reached the cl")


@pytest.mark.parametrize(
    ("error", "settings"),
    [
        ("error parsing tool call: raw='{', err=unexpected end of JSON input", {"repair": False}),
        ("error while running the model: unexpected EOF", {}),
        ('template: :3:9: executing "" at <.ToolCalls>: nil', {}),
    ],
)
async def test_other_errors_are_passed_on(fake_proxy, error, settings):
    proxy = await fake_proxy(**settings)
    proxy.upstream.reply = replying({"error": error})
    assert (await proxy.chat(say("fake"))).json == {"error": error}
    assert len(proxy.upstream.generations) == 1


async def test_a_bug_of_ours_is_an_error_in_the_clients_dialect(fake_proxy, monkeypatch):
    def feed(mender, events, said):
        if said.finished:
            raise ZeroDivisionError
        return events

    monkeypatch.setattr(Mender, "feed", feed)
    proxy = await fake_proxy()
    whole = await proxy.post("/v1/chat/completions", say("fake"))
    assert (whole.status, whole.json["error"]["code"]) == (500, "internal_error")
    first, end = (await proxy.chat(say("fake", stream=True))).lines
    assert first["message"]["content"] == "Hi" and "ZeroDivisionError" in end["error"]
    assert [line["ending"] for line in proxy.log if "ending" in line] == ["error", "error"]


async def test_a_bug_in_the_status_board_is_logged_and_spoils_no_reply(fake_proxy, monkeypatch):
    monkeypatch.setattr(Board, "observe", lambda *_: 1 / 0)
    proxy = await fake_proxy()
    assert text_of((await proxy.chat(say("fake", stream=True))).lines) == "Hi"
    assert "ZeroDivisionError" in proxy.logged("could not be reported")[0]["traceback"]


@pytest.mark.parametrize(("first", "status"), [({"error": "XML syntax error"}, 500), (piece(), 200), (BAD_CALL, 200)])
async def test_a_failure_of_the_second_try_is_in_the_log(fake_proxy, first, status):
    proxy = await fake_proxy()
    generations = [[first, last()], [{"error": "CUDA out of memory"}]]
    proxy.upstream.reply = lambda request, _: streamed(request, *generations.pop(0))
    reply = await proxy.chat(say("fake", tools=TOOLS))
    assert (reply.status, "CUDA out of memory" in reply.text) == (status, status == 500)
    assert "Ollama says: out of memory" in proxy.log[-1]["reason"]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("sends_first", [[], [piece(thinking="Hm")]])
async def test_a_connection_that_drops_during_the_second_try_leaves_the_first_reply(fake_proxy, stream, sends_first):
    async def reply(request, _):
        if len(proxy.upstream.generations) == 1:
            return await streamed(request, piece("Reading."), BAD_CALL, last())
        response = await streamed(request, *sends_first) if sends_first else web.Response()
        request.transport.close()
        return response

    proxy = await fake_proxy()
    proxy.upstream.reply = reply
    answer = await proxy.chat(say("fake", tools=TOOLS, stream=stream))
    calls = [call["function"]["name"] for line in answer.lines for call in line["message"].get("tool_calls", ())]
    assert (answer.status, text_of(answer.lines), answer.lines[-1]["done"]) == (200, "Reading.", True)
    assert calls == [BAD_CALL["message"]["tool_calls"][0]["function"]["name"]]


@pytest.mark.parametrize(("fields", "is_whole"), [({"format": {"type": "array"}}, True), ({}, False)])
async def test_data_under_a_format_may_repeat_itself(fake_proxy, fields, is_whole):
    proxy = await fake_proxy(context_length="32k")
    proxy.upstream.reply = replying(piece("["), *[piece("0, ")] * 4095, piece("0]"), last())
    text = (await proxy.chat(say("fake", "Give me an empty frame.", **fields))).json["message"]["content"]
    assert (text == json.dumps([0] * 4096)) == is_whole


@pytest.mark.parametrize(("command", "runs"), [("rm -rf build", False), ("ls", True)])
async def test_call_rules_hold_under_observe(fake_proxy, command, runs):
    proxy = await fake_proxy(on_overflow="observe", call_rules=[{"pattern": "rm -rf", "reason": "Ask first."}])
    call = {"function": {"name": "bash", "arguments": {"command": command}}}
    proxy.upstream.reply = replying(piece(tool_calls=[call]), last())
    message = (await proxy.chat(say("fake", tools=TOOLS))).json["message"]
    assert (message.get("tool_calls"), "Ask first" in message["content"]) == ([call] if runs else None, not runs)


async def test_metrics_count_every_generation_of_a_turn(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(BAD_CALL, last(100, reply_tokens=7))
    await proxy.chat(say("fake", tools=TOOLS))
    metrics = (await proxy.get("/versus/metrics")).text
    assert 'part="prompt"} 300.0' in metrics and 'part="reply"} 21.0' in metrics


@pytest.mark.parametrize("path", ["/api/chat", "/v1/chat/completions"])
async def test_no_character_in_a_stream_passes_for_the_end_of_a_line(fake_proxy, path):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("a\u2028b\u2029c\x85é"), last())
    assert r"a\u2028b\u2029c\u0085é" in (await proxy.post(path, say("fake", stream=True))).text


@pytest.mark.parametrize("route", ["chat", "generate"])
async def test_a_native_stream_starts_and_stays_alive_while_the_model_loads(fake_proxy, monkeypatch, route):
    monkeypatch.setattr(visit, "KEEP_ALIVE_SECONDS", 0.01)
    monkeypatch.setattr(visit, "START_ANYWAY_SECONDS", 0.01)
    proxy, heard = await fake_proxy(), asyncio.Event()

    async def loading(_):
        await heard.wait()
        return web.json_response(proxy.upstream.answers["/api/ps"])

    proxy.upstream.routes["/api/ps"] = loading
    async with asyncio.timeout(20):
        response = await proxy.client.post(f"/api/{route}", json=say("fake", prompt="Hi", stream=True))
        signs = [json.loads(await response.content.readline()) for _ in range(3)]
        heard.set()
        assert json.loads((await response.read()).splitlines()[-1])["done"]
    for sign in signs:
        assert (sign["model"], sign["done"], bool(sign["created_at"])) == ("fake", False, True)
        assert (sign["message"]["content"] if route == "chat" else sign["response"]) == ""


@pytest.mark.both_servers
async def test_a_collapse_runs_on_alone_and_is_stopped_through_the_proxy(ollama, live_proxy):
    body = say("looper", options={"num_predict": 1600})
    assert (await post(f"{ollama.url}/api/chat", body)).json["eval_count"] == 1600
    assert (await (await live_proxy(stop_loops=False)).chat(body)).json["eval_count"] == 1600

    proxy = await live_proxy()
    reply = (await proxy.chat(body)).json
    assert reply["eval_count"] < 1600 and (reply["done"], reply["done_reason"]) == (True, "stop")
    assert "[versus-proxy: the model kept repeating itself" in reply["message"]["content"]
    assert proxy.log[-1]["ending"] == "loop"


async def test_a_collapse_in_the_thinking_is_stopped_too(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(*[piece(thinking=" client ver")] * 900, last())
    lines = (await proxy.chat(say("fake", stream=True))).lines
    assert len(lines) < 1200 and len(proxy.upstream.generations) == 3 and text_of(lines).startswith("[versus-proxy")


@pytest.mark.both_servers
async def test_after_a_trim_the_client_sees_its_own_historys_size_up_to_the_window(live_proxy):
    proxy = await live_proxy()
    body = agent_chat("caller", 5)
    untrimmed = (await proxy.post("/versus/count", body)).json["prompt_tokens"]
    assert 3072 < (await proxy.chat(body)).json["prompt_eval_count"] == untrimmed < 4096
    assert (await proxy.chat(agent_chat("caller", 20))).json["prompt_eval_count"] == 4096
