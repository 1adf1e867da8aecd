import io
import json

import pytest
from yarl import URL

from tests.conversations import agent_chat, say
from tests.fixtures import post
from tests.upstreams import asked_nothing_of_a_model
from versus_proxy.server.log import make_logger


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "missing request body"),
        (b'{"model": ', "not valid JSON"),
        (b'{"model": "fake", "options": {"seed": NaN}}', "NaN"),
        (b'{"model": "fake", "options": {"num_ctx": 1e999}}', "options.num_ctx is out of range"),
        (b"[]", "must be an object, not an array"),
        ({}, "model is required"),
        ({"model": 3}, "model must be a string, not a number"),
        ({"model": "fake", "messages": "hi"}, "messages must be an array"),
        ({"model": "fake", "messages": [{"content": ["a"]}]}, "messages[0].content must be a string"),
        ({"model": "fake", "messages": [{"tool_calls": [{"function": {"arguments": "{}"}}]}]}, "function.arguments"),
        ({"model": "fake", "options": {"num_ctx": "8k"}}, "options.num_ctx must be a number"),
        ({"model": "fake", "tools": [7]}, "tools[0] must be an object"),
        (b'{"model": "fake", "x": ' + b"[" * 100 + b"]" * 100 + b"}", "deeper than 100"),
        pytest.param(b"[" * 100_000, "deeper than 100", id="bottomless"),
    ],
)
async def test_a_bad_body_gets_a_400_that_names_the_cause(fake_proxy, body, cause):
    proxy = await fake_proxy()
    reply = await proxy.chat(body)
    assert reply.status == 400 and cause in reply.json["error"]
    assert asked_nothing_of_a_model(proxy)


@pytest.mark.parametrize("chunked", [None, True])
async def test_a_body_over_64_mib_gets_a_413(fake_proxy, chunked):
    reply = await (await fake_proxy()).chat(b" " * (2**26 + 1), chunked=chunked)
    assert reply.status == 413 and "64 MiB" in reply.json["error"]


async def test_what_ollama_accepts_we_accept(ollama, live_proxy):
    ollama.needs((0, 17), "take a tag in any case")
    proxy = await live_proxy()
    hello = b'"messages": [{"role": "user", "content": "Hi"}], "stream": false'
    for body in [
        b'{"model": "talker", "messages": [{"role": "user", "content": "half \\ud83d, bad \xff"}], "stream": false}',
        b'{"MODEL": "TALKER:Latest", "Messages": [{"Role": "USER", "CONTENT": "Hi"}], "STREAM": false}',
        b'{"model": "library/talker", "tools": null, "options": {"num_ctx": null}, ' + hello + b"} trailing",
        b'{"model": "talker", "messages": [{"role": "user", "content": null, "images": null}], "stream": false}',
    ]:
        alone = await post(f"{ollama.url}/api/chat", body, skip_auto_headers=["Content-Type"])
        ours = await proxy.chat(body, skip_auto_headers=["Content-Type"])
        assert (ours.status, ours.action) == (200, "pass")
        assert {key: ours.json[key] for key in ("model", "message", "prompt_eval_count")}.items() <= alone.json.items()


async def test_an_unknown_model_gets_ollamas_404(live_proxy):
    reply = await (await live_proxy()).chat(say("absent"))
    assert (reply.status, reply.json["error"].replace(":latest", "")) == (404, "model 'absent' not found")


@pytest.mark.parametrize(
    "path", ["/api/%63hat", "/api%2Fchat", "/api/chat/", "//api/chat", "/x/../api/chat?a=b", "/API/chat"]
)
async def test_no_spelling_of_the_path_avoids_the_guard(fake_proxy, path):
    proxy = await fake_proxy()
    assert (await post(URL(proxy.url + path, encoded=True), agent_chat("fake", 20))).action == "trim"


@pytest.mark.parametrize("key", ["MESSAGES", "meſſages"])
async def test_no_spelling_of_a_key_avoids_the_guard(fake_proxy, key):
    proxy = await fake_proxy()
    assert (await proxy.chat(say("fake") | {key: agent_chat("fake", 20)["messages"]})).action == "trim"
    assert key not in proxy.upstream.generations[0]


async def test_the_log_holds_no_prompt_text(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(agent_chat("fake", 20))
    (line,) = proxy.logged("chat")
    assert (line["model"], line["window"], line["action"]) == ("fake", 4096, "trim")
    assert "invoice" not in json.dumps(proxy.log)


def test_a_model_name_cannot_forge_a_log_line():
    output = io.StringIO()
    make_logger("text", output).info("chat", model="a\n\x1b[2Jb", tokens=5, window=4096)
    assert output.getvalue().endswith(r" chat model='a\n\x1b[2Jb' tokens=5/4096" + "\n")
