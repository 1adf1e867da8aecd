"""Each way that Ollama alone loses a conversation, then the same request through the proxy."""

import re

import pytest

from tests.conversations import SYSTEM, TASK, TOOLS, agent_chat, chat, code, history, say, tool, tool_round
from tests.fixtures import post, rendered

BUDGET = 3072


@pytest.mark.both_servers
async def test_the_task_is_dropped_alone_and_kept_through_the_proxy(ollama, live_proxy):
    body = agent_chat("caller", 20)
    alone = await post(f"{ollama.url}/api/chat", body | {"_debug_render_only": True})
    assert alone.status == 200 and TASK["content"] not in rendered(alone)

    proxy = await live_proxy()
    prompt = await proxy.prompt(body)
    assert TASK["content"] in prompt and body["messages"][-1]["content"].strip() in prompt
    assert "<earlier-conversation>" in prompt
    reply = await proxy.chat(body)
    assert reply.action == "trim"
    assert reply.json["message"]["tool_calls"][0]["function"]["name"] == "read_file"
    assert proxy.log[-1]["tokens"] <= int(reply.headers["X-Versus-Prompt-Tokens"]) <= BUDGET


@pytest.mark.both_servers
async def test_one_giant_result_is_clipped_alone_and_loses_only_its_middle_through_the_proxy(ollama, live_proxy):
    body = chat("talker", [SYSTEM, TASK, *tool_round(0, f"HEAD\n{code(16000)}\nTAIL")], tools=TOOLS)
    alone = await post(f"{ollama.url}/api/chat", body)
    assert alone.status == 200 and alone.json["prompt_eval_count"] <= 4096

    prompt = await (await live_proxy()).prompt(body)
    assert re.search(r"read_file.*Rename.*HEAD.*\[versus-proxy: lines \d+ to \d+ .*TAIL", prompt, re.DOTALL)


@pytest.mark.both_servers
async def test_a_long_generate_prompt_is_clipped_alone_and_refused_through_the_proxy(ollama, live_proxy):
    body = {"model": "talker", "prompt": code(16000), "stream": False}
    alone = await post(f"{ollama.url}/api/generate", body)
    assert alone.status == 200 and alone.json["prompt_eval_count"] <= 4096

    proxy = await live_proxy()
    refused = await proxy.post("/api/generate", body)
    assert (refused.status, refused.action) == (400, "refuse")
    assert re.match(r"prompt is too long: 1\d{4} tokens > 3840 maximum", refused.json["error"])
    fits = await proxy.post("/api/generate", body | {"prompt": "Hi"})
    assert (fits.action, fits.json["response"]) == ("pass", "Hello there.")


@pytest.mark.parametrize("model", ["caller", "llama3", "spm"])
@pytest.mark.both_servers
async def test_a_conversation_of_several_windows_is_never_clipped(live_proxy, model):
    # The stop words leave some replies empty, and asking again would add to the prompt.
    proxy = await live_proxy(repair=False)
    for rounds in range(1, 25, 2):
        reply = await proxy.chat(agent_chat(model, rounds, 500, options={"num_predict": 1024, "stop": ["e", "a"]}))
        sent = proxy.upstream.generations[-1]
        assert reply.status == 200 and not sent.get("truncate")
        assert (sent["messages"][0], sent["tools"]) == (SYSTEM, TOOLS)
        assert TASK["content"] in sent["messages"][1]["content"]
        assert proxy.log[-1]["tokens"] <= int(reply.headers["X-Versus-Prompt-Tokens"]) <= BUDGET
    assert reply.action == "trim"
    assert not proxy.logged("counted more")


async def test_a_turn_that_fits_arrives_unchanged_with_no_extra_round_trip(live_proxy):
    proxy = await live_proxy()
    body = agent_chat("caller", 2, future_field={"a": 1})
    reply = await proxy.chat(body)
    (sent,) = proxy.upstream.generations
    assert (sent["messages"], sent["tools"], sent["future_field"]) == (body["messages"], TOOLS, {"a": 1})
    assert sent["truncate"] is False and "num_ctx" not in sent["options"] and not proxy.upstream.renders
    assert (reply.action, reply.headers["X-Versus-Count"], reply.headers["X-Versus-Window"]) == (
        "pass",
        "bound",
        "4096",
    )


@pytest.mark.both_servers
async def test_the_budget_holds_to_the_token(live_proxy):
    proxy = await live_proxy()
    body = agent_chat("caller", 4, 550)
    tokens = (await proxy.post("/versus/count", body)).json["prompt_tokens"]
    exactly = await (await live_proxy(reserve=4096 - tokens)).chat(body)
    assert (exactly.action, exactly.headers["X-Versus-Count"]) == ("pass", "exact")
    assert (await (await live_proxy(reserve=4097 - tokens)).chat(body)).action == "trim"


@pytest.mark.both_servers
async def test_what_cannot_be_touched_is_sent_if_it_leaves_room_to_answer(live_proxy):
    proxy = await live_proxy()
    assert (await proxy.chat(say("talker", code(3500)))).action == "pass"
    refused = await proxy.chat(say("talker", code(4000), stream=True))
    assert (refused.status, refused.json["code"]) == (400, "context_length_exceeded")


@pytest.mark.both_servers
async def test_refuse_gives_the_numbers_the_largest_parts_and_the_way_out(live_proxy):
    proxy = await live_proxy(on_overflow="refuse")
    body = agent_chat("caller", 8, stream=True)
    tokens = (await proxy.post("/versus/count", body)).json["prompt_tokens"]
    reply = await proxy.chat(body)
    assert (reply.status, reply.action) == (400, "refuse")
    assert reply.json["error"].startswith(
        f"prompt is too long: {tokens} tokens > 3072 maximum (context_length_exceeded)"
    )
    assert "largest parts are results" in reply.json["error"]
    assert re.search("raise (--context-length|the server's --ctx-size)", reply.json["error"])
    assert not proxy.upstream.generations


@pytest.mark.parametrize("policy", ["trim", "refuse"])
@pytest.mark.both_servers
async def test_a_fixed_prompt_that_is_too_large_avoids_the_words_that_start_a_summary(live_proxy, policy):
    tools = [tool(f"tool{number}", code(100 + number, number)) for number in range(40)]
    proxy = await live_proxy(on_overflow=policy, shrink_tools=False)
    reply = await proxy.chat(chat("caller", history(1), tools=tools))
    assert (reply.status, reply.json["code"]) == (400, "fixed_prompt_too_large")
    assert "40 tools" in reply.json["error"]
    assert not re.search("context length|context window|too long|too many tokens|exceed", reply.text, re.IGNORECASE)


async def test_observe_changes_nothing_and_says_what_it_would_have_done(live_proxy):
    proxy = await live_proxy(on_overflow="observe")
    body = agent_chat("caller", 8, stream=True)
    reply = await proxy.chat(body)
    assert proxy.upstream.generations == [body]
    assert (reply.action, reply.headers["X-Versus-Would"], proxy.log[-1]["would"]) == ("pass", "trim", "trim")


@pytest.mark.both_servers
async def test_neither_a_restart_nor_another_conversation_changes_a_cut(live_proxy):
    steady, busy = await live_proxy(), await live_proxy()
    for rounds in range(1, 14):
        await steady.chat(agent_chat("caller", rounds))
        await busy.chat(chat("caller", history(rounds, 450, seed=7), tools=TOOLS))
        await busy.chat(agent_chat("caller", rounds))
        assert busy.upstream.generations[-1]["messages"] == steady.upstream.generations[-1]["messages"]
        if rounds % 4 == 1:
            restarted = await live_proxy()
            await restarted.chat(agent_chat("caller", rounds))
            assert restarted.upstream.generations[-1]["messages"] == steady.upstream.generations[-1]["messages"]
    assert steady.log[-1]["action"] == "trim"
