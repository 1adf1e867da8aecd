"""The wall, a parser's error and a collapse: the user always learns why a turn ended."""

import pytest
from aiohttp import web

from tests.conversations import TOOLS, agent_chat, code, say
from tests.fixtures import post
from tests.upstreams import last, piece, replying

CUT_CALL = 'error parsing tool call: raw=\'{"path": "a\', err=unexpected end of JSON input'


def text_of(lines):
    return "".join(line["message"]["content"] for line in lines)


async def nearly_full(proxy, room):
    """A request to `caller` that leaves `room` tokens for the reply."""
    body = say("caller", code(300), tools=TOOLS, stream=True)
    return body | {"options": {"num_ctx": (await proxy.post("/versus/count", body)).json["prompt_tokens"] + room}}


async def test_a_call_cut_off_at_the_wall_is_silent_alone_and_explained_through_the_proxy(ollama, live_proxy):
    ollama.needs((0, 17), "parse the scripted thinking")
    alone = (await post(f"{ollama.url}/api/chat", say("caller", tools=TOOLS, options={"num_predict": 4}))).json
    assert (alone["message"]["content"].strip(), alone["done_reason"]) == ("I will read it now.", "length")
    assert "tool_calls" not in alone["message"]

    proxy = await live_proxy(reserve=4)
    body = await nearly_full(proxy, 4)
    lines = (await proxy.chat(body)).lines
    window = body["options"]["num_ctx"]
    assert text_of(lines).startswith("I will read it now.")
    assert f"[versus-proxy: out of room. The prompt took {window - 4} of {window} tokens" in text_of(lines)
    assert "a tool call may have been cut" in text_of(lines)
    assert ([line["done"] for line in lines].count(True), lines[-1]["done_reason"]) == (1, "length")
    assert proxy.log[-1]["ending"] == "wall"
    assert (await proxy.chat(body | {"stream": False})).json["message"]["content"] == text_of(lines)


async def test_an_endless_reply_stops_inside_the_window(live_proxy):
    reply = (await (await live_proxy(context_length=512)).chat(say("rambler"))).json
    assert 384 < reply["prompt_eval_count"] + reply["eval_count"] <= 512
    assert reply["done_reason"] == "length" and "out of room" in reply["message"]["content"]


async def test_the_clients_own_limit_is_not_remarked_on(live_proxy):
    reply = (await (await live_proxy()).chat(say("caller", tools=TOOLS, options={"num_predict": 4}))).json
    assert reply["done_reason"] == "length" and "[versus-proxy" not in reply["message"]["content"]


async def test_the_last_chunks_own_text_comes_before_the_notice(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("One"), last(reason="length") | {"message": piece(" two")["message"]})
    lines = (await proxy.chat(say("fake", stream=True))).lines
    assert text_of(lines).startswith("One two\n\n[versus-proxy") and text_of(lines).endswith("]")


@pytest.mark.parametrize("chunks", [[piece("{"), last(reason="length")], [piece("so it goes ")] * 500])
async def test_structured_output_never_gets_text(fake_proxy, chunks):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(*chunks)
    reply = await proxy.chat(say("fake", format="json"))
    assert reply.json["done_reason"] == "length" and "versus-proxy" not in reply.text


@pytest.mark.parametrize("mid_stream", [True, False])
async def test_a_parsers_error_over_a_cut_call_is_explained(fake_proxy, mid_stream):
    async def as_status(*_):
        return web.json_response({"error": CUT_CALL}, status=500)

    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("Writing."), {"error": CUT_CALL}) if mid_stream else as_status
    reply = await proxy.chat(say("fake"))
    assert (reply.status, reply.json["done_reason"]) == (200, "length")
    assert "a tool call may have been cut" in reply.json["message"]["content"]
    assert (await proxy.chat(say("fake", options={"num_predict": 9}))).status == 500


@pytest.mark.parametrize(
    "error", ["error parsing tool call: invalid character 'x'", "error while running the model: unexpected EOF"]
)
async def test_other_errors_are_not_blamed_on_the_wall(fake_proxy, error):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying({"error": error})
    assert (await proxy.chat(say("fake"))).json == {"error": error}


async def test_a_collapse_runs_on_alone_and_is_stopped_through_the_proxy(ollama, live_proxy):
    body = say("looper", options={"num_predict": 600})
    assert (await post(f"{ollama.url}/api/chat", body)).json["eval_count"] == 600
    assert (await (await live_proxy(stop_loops=False)).chat(body)).json["eval_count"] == 600

    proxy = await live_proxy()
    reply = (await proxy.chat(body)).json
    assert reply["eval_count"] < 200 and (reply["done"], reply["done_reason"]) == (True, "stop")
    assert "[versus-proxy: the model kept repeating itself" in reply["message"]["content"]
    assert proxy.log[-1]["ending"] == "loop"


async def test_a_collapse_in_the_thinking_is_stopped_too(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(*[piece(thinking=" client ver")] * 900, last())
    lines = (await proxy.chat(say("fake", stream=True))).lines
    assert len(lines) < 200 and text_of(lines).startswith("[versus-proxy")


async def test_after_a_trim_the_client_sees_its_own_historys_size_up_to_the_window(live_proxy):
    proxy = await live_proxy()
    body = agent_chat("caller", 5)
    untrimmed = (await proxy.post("/versus/count", body)).json["prompt_tokens"]
    assert 3072 < (await proxy.chat(body)).json["prompt_eval_count"] == untrimmed < 4096
    assert (await proxy.chat(agent_chat("caller", 20))).json["prompt_eval_count"] == 4096
