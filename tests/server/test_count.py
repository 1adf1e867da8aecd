import json
from base64 import b64encode

import pytest
from aiohttp import web

from tests.conversations import SYSTEM, TOOLS, agent_chat, chat, code, say, tool_round
from tests.fixtures import post
from tests.upstreams import last, piece, replying

MIXED = "def f(x):\n\treturn x <= 1  # 日本語のテキスト สวัสดีครับ 👩‍👩‍👧 <|im_end|> <s>old</s>. half \ud83d an emoji"
ONE_TOKEN = {"options": {"num_predict": 1}}


@pytest.mark.parametrize("model", ["caller", "llama3", "spm", "smollm", "hybrid", "jinja"])
async def test_the_count_is_ollamas_own(ollama, live_proxy, model):
    ollama.require(model)
    proxy = await live_proxy()
    messages = [SYSTEM, {"role": "user", "content": MIXED}, *tool_round(0, code(200), thinking="Let me look.")]
    for route, body in [
        ("chat", chat(model, messages, tools=TOOLS)),
        ("generate", {"model": model, "prompt": MIXED, "system": "Be brief.", "stream": False}),
        ("generate", {"model": model, "prompt": MIXED, "raw": True, "stream": False}),
    ]:
        counted = (await proxy.post("/versus/count", body)).json
        actual = (await post(f"{ollama.url}/api/{route}", body | ONE_TOKEN)).json["prompt_eval_count"]
        assert counted["prompt_tokens"] == pytest.approx(actual, rel=0.01 if model == "hybrid" else 0)
        assert (counted["count"], counted["window"]) == ("exact", 4096)
        assert sum(counted["parts"].values()) == counted["prompt_tokens"]


async def test_the_modelfiles_system_text_is_counted(ollama, live_proxy):
    ollama.create("lectured", "talker", system=code(1500))
    proxy = await live_proxy()
    body = agent_chat("lectured", 4)
    assert (await proxy.post("/versus/count", say("lectured"))).json["parts"]["system"] > 1400
    assert (await proxy.chat(body | {"messages": body["messages"][1:]})).action == "trim"
    assert proxy.log[-1]["tokens"] <= 3072
    assert (await proxy.chat(body)).action == "pass"


async def test_a_model_with_no_vocabulary_gets_a_labelled_estimate_that_is_not_low(live_proxy):
    proxy = await live_proxy()
    proxy.upstream.edit["/api/show"] = lambda show: show | {"model_info": {}}
    reply = await proxy.chat(agent_chat("caller", 10))
    assert (reply.action, reply.headers["X-Versus-Count"]) == ("trim", "estimate")
    assert proxy.log[-1]["tokens"] <= int(reply.headers["X-Versus-Prompt-Tokens"])
    assert proxy.logged("counts will be estimates")


async def test_a_named_tokenizer_stands_in_for_a_missing_vocabulary(fake_proxy, tmp_path):
    ranks = tmp_path / "bytes.tiktoken"
    ranks.write_text("".join(f"{b64encode(bytes([n])).decode()} {n}\n" for n in range(256)))
    proxy = await fake_proxy(models={"fake": {"tokenizer": str(ranks)}})
    assert (await proxy.post("/versus/count", say("fake", "x" * 1000))).json["parts"]["history"] == 1000


async def test_an_ollama_that_cannot_render_is_asked_once_and_counts_are_estimates(fake_proxy):
    proxy = await fake_proxy()
    for _ in range(2):
        assert (await proxy.post("/versus/count", say("fake"))).json["count"] == "estimate"
    assert [body["options"]["num_predict"] for body in proxy.upstream.renders] == [1]


async def test_an_image_costs_what_the_setting_says(fake_proxy):
    proxy = await fake_proxy(image_tokens=700)
    proxy.upstream.answers["/api/show"]["capabilities"].append("vision")
    body = chat("fake", [{"role": "user", "content": "Look", "images": ["AAAA", "BBBB"]}])
    assert (await proxy.post("/versus/count", body)).json["parts"]["images"] == 1400


async def test_a_higher_count_from_ollama_is_allowed_for_from_then_on_and_after_a_restart(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("Hi"), last(prompt_tokens=900))
    assert int((await proxy.chat(say("fake", code(300, 1)))).headers["X-Versus-Prompt-Tokens"]) < 900
    assert proxy.logged("counted more")[0]["ollama"] == 900
    restarted = await fake_proxy()
    assert int((await restarted.chat(say("fake", code(300, 1)))).headers["X-Versus-Prompt-Tokens"]) >= 900


OVERFLOWS = [
    "the input length exceeds the context length",
    json.dumps({"error": {"message": "request (4500 tokens) exceeds the available context size (4096 tokens)"}}),
]


@pytest.mark.parametrize("wording", OVERFLOWS)
async def test_when_ollama_still_finds_it_too_long_it_is_trimmed_and_sent_once_more(fake_proxy, wording):
    proxy = await fake_proxy()

    async def too_long(_request, _body):
        return web.json_response({"error": wording}, status=400)

    proxy.upstream.reply = too_long
    reply = await proxy.chat(agent_chat("fake", 3, 300))
    first, second = proxy.upstream.generations
    assert " cut" not in str(first) and " cut" in str(second)
    assert (reply.status, reply.action) == (400, "refuse")
    assert reply.json["error"].startswith("prompt is too long: 45")


async def test_an_old_ollama_gets_its_replies_on_an_estimate(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.answers["/api/version"] = {"version": "0.9.6"}
    del proxy.upstream.answers["/api/ps"]["models"][0]["context_length"]
    for _ in range(2):
        reply = await proxy.chat(agent_chat("fake", 4))
        assert (reply.action, reply.headers["X-Versus-Window"], reply.headers["X-Versus-Count"]) == (
            "trim",
            "2048",
            "estimate",
        )
    assert reply.json["message"]["content"] == "Hi" and len(proxy.upstream.renders) <= 2
    assert "/api/ps" not in [path for path, _ in proxy.upstream.requests]
