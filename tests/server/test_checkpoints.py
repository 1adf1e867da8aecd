"""What a real Ollama reads again of a hybrid model's system prompt and tools, by its own log.

Random weights say nothing of use, so repairs are off, or the model would be asked again.
"""

import asyncio

import pytest
from aiohttp import web

from tests.conversations import TOOLS, chat, code, history, say
from tests.fixtures import until
from tests.upstreams import last, replying

HEAD = {"role": "system", "content": code(4000, 99)}


def turn(rounds):
    return chat("hybrid", [HEAD, *history(rounds)[1:]], tools=TOOLS, options={"num_predict": 1024, "stop": ["e", "a"]})


@pytest.fixture
def hybrid(ollama, own_ollama):
    ollama.needs((0, 30), "keep checkpoints")
    own_ollama.restart(context_length=12288)
    own_ollama.require("hybrid")
    return own_ollama


async def test_a_trim_keeps_the_head_of_a_history_that_was_loaded_in_one_piece(hybrid, start_proxy):
    proxy = await start_proxy(hybrid.url, repair=False)
    head = (await proxy.post("/versus/count", turn(0))).json["prompt_tokens"]
    for _ in ("first", "after the model was unloaded"):
        before = len(hybrid.tokens_read())
        loaded = await proxy.chat(turn(10))
        planting, rest = hybrid.tokens_read()[before:]
        assert loaded.action == "pass" and planting + rest <= loaded.json["prompt_eval_count"] + 16

        proxy = await start_proxy(hybrid.url, repair=False)
        assert (await proxy.chat(turn(12))).action == "trim"
        (read,) = hybrid.tokens_read()[before + 2 :]
        assert read - (proxy.logged("chat")[-1]["tokens"] - head) <= head / 4
        hybrid.call("/api/chat", {"model": "hybrid", "keep_alive": 0})
        while hybrid.call("/api/ps")["models"]:
            pass


async def test_nothing_is_planted_for_a_chat_that_will_never_be_trimmed(hybrid, start_proxy):
    await (await start_proxy(hybrid.url, on_overflow="refuse", repair=False)).chat(turn(3))
    proxy = await start_proxy(hybrid.url, repair=False)
    await proxy.chat(chat("hybrid", [HEAD, *say("")["messages"]], options={"num_predict": 1}))
    await proxy.chat(say("hybrid", tools=TOOLS, options={"num_predict": 1}))
    assert len(hybrid.tokens_read()) == 3


async def test_a_head_that_the_client_did_not_wait_for_is_sent_again(fake_proxy):
    async def read_head(request):
        heads.append(await request.json())
        if len(heads) == 1:
            await asyncio.Event().wait()
        return web.json_response({})

    heads = []
    proxy = await fake_proxy(context_length="16k")
    answers = proxy.upstream.answers
    answers["/api/version"] = {"version": "0.33.0"}
    answers["/api/show"]["model_info"]["fake.ssm.state_size"] = 16
    answers["/api/chat"] = {"_debug_info": {"rendered_template": HEAD["content"]}}
    proxy.upstream.reply = replying(last())
    proxy.upstream.routes["/api/generate"] = read_head
    body = turn(1) | {"model": "fake"}

    abandoned = asyncio.create_task(proxy.chat(body))
    await until(lambda: heads)
    abandoned.cancel()
    await until(lambda: proxy.logged("chat"))
    assert [(await proxy.chat(body)).status for _ in range(2)] == [200, 200]
    assert len(heads) == 2
