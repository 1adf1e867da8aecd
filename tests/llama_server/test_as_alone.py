"""llama-server alone is the oracle: a request that fits gets the same prompt, and its SDK the same reply."""

import json
from base64 import b64decode

import anthropic
import pytest
from aiohttp import web

from tests.conversations import SYSTEM, TASK, TOOLS, png, say, tool
from tests.dialects.generated import generated, heard, image, text
from tests.dialects.requests import events, request
from tests.fixtures import post, rendered
from tests.turn.cases import text_and_calls

COMPLETIONS = "/v1/chat/completions"
# What we may add to a request, or write in another way.
OURS = {"stream", "stream_options", "messages", "stop", "chat_template_kwargs", "reasoning_effort"}


@pytest.mark.parametrize("seeds", [range(20), range(20, 40)], ids=str)
async def test_generated_requests_get_the_same_prompt_samplers_and_reply(server, live_proxy, seeds):
    proxy = await live_proxy()
    for seed in seeds:
        body = generated(seed)
        assert await heard(proxy.url, body) == await heard(server.url, body), seed
        sent = proxy.upstream.generations[-1]
        assert server.call("/apply-template", sent) == server.call("/apply-template", body), seed
        assert {name: sent[name] for name in sent.keys() - OURS} == {name: body[name] for name in body.keys() - OURS}


@pytest.mark.parametrize("dialect", ["chat", "responses", "anthropic"])
async def test_texts_and_images_keep_their_order_in_every_dialect(live_proxy, dialect):
    shown = {
        "chat": image(),
        "responses": {"type": "input_image", "image_url": image()["image_url"]["url"]},
        "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png()}},
    }[dialect]
    path, body = request(dialect, "seer", tools=[])
    message = {"role": "user", "content": [text("Before:"), shown, text("After:"), shown]}
    body["input" if dialect == "responses" else "messages"][-1] = message
    proxy = await live_proxy()
    assert (await proxy.post(path, body)).status == 200
    parts = proxy.upstream.generations[-1]["messages"][-1]["content"]
    assert [part.get("text", "image") for part in parts] == ["Before:", "image", "After:", "image"]


async def test_a_trim_leaves_the_other_messages_as_they_were_written(live_proxy):
    path, body = request("chat", "seer", 12)
    body["messages"].append({"role": "user", "name": "me", "content": [image(), text("This one."), image()]})
    proxy = await live_proxy()
    assert (await proxy.post(path, body)).action == "trim"
    assert proxy.upstream.generations[-1]["messages"][-1] == body["messages"][-1]


async def test_an_image_by_its_address_is_the_servers_to_fetch(live_proxy, aiohttp_server):
    async def picture(_):
        return web.Response(body=b64decode(png()))

    site = web.Application()
    site.router.add_get("/a.png", picture)
    part = {"type": "image_url", "image_url": {"url": str((await aiohttp_server(site)).make_url("/a.png"))}}
    proxy = await live_proxy()
    ours, alone = [await post(url + COMPLETIONS, say("seer", [part])) for url in (proxy.url, proxy.upstream.url)]
    assert proxy.upstream.generations[-1]["messages"][0]["content"] == [part] and ours.status == alone.status


@pytest.mark.parametrize(
    ("asked", "taken"), [("low", "low"), ("xhigh", "xhigh"), ("high", "xhigh"), ("max", "xhigh"), ("minimal", "low")]
)
async def test_an_effort_is_the_clients_word_or_the_nearest_that_the_template_takes(live_proxy, asked, taken):
    proxy = await live_proxy()
    efforts = [
        ("chat", {"reasoning_effort": asked}),
        ("responses", {"reasoning": {"effort": asked}}),
        ("anthropic", {"output_config": {"effort": asked}, "thinking": {"type": "adaptive"}}),
        ("anthropic", {"output_config": {"effort": asked}, "thinking": {"type": "enabled", "budget_tokens": 1024}}),
    ]
    for dialect, fields in efforts:
        reply = await proxy.post(*request(dialect, "striver", tools=[], _debug_render_only=True, **fields))
        assert f"Effort: {taken}." in rendered(reply)
    assert f"Effort: {taken}." in await proxy.prompt(say("striver", think=asked))


async def test_the_servers_own_limit_holds_and_is_not_taken_for_the_end_of_the_window(single, start_proxy):
    with single("ponderer", "-n", 20, "--reasoning", "off") as server:
        body = {"model": "ponderer", "messages": [TASK], "stream": False}
        proxy = await start_proxy(server.url)
        assert await heard(proxy.url, body) == await heard(server.url, body)
    assert proxy.log[-1].keys().isdisjoint({"ending", "generations"})


@pytest.mark.parametrize(("slot", "settings"), [(256, {}), (4096, {"context_length": 256})])
async def test_a_reply_ends_with_the_window_also_one_that_is_smaller_than_the_slot(single, start_proxy, slot, settings):
    with single("ponderer", "--reasoning", "off", window=slot) as server:
        proxy = await start_proxy(server.url, stop_loops=False, **settings)
        reply = await heard(proxy.url, {"model": "ponderer", "messages": [TASK], "stream": True})
    assert (sum(reply["usage"]), reply["end"], proxy.log[-1]["ending"]) == (256, "length", "wall")


async def test_progress_and_timings_come_as_they_are_asked_for(server, live_proxy):
    body = say("talker", stream=True, return_progress=True, timings_per_token=True, cache_prompt=False)
    ours, alone = [
        events((await post(url + COMPLETIONS, body)).text)[:-1] for url in ((await live_proxy()).url, server.url)
    ]

    def told(chunks):
        progress = [chunk["prompt_progress"]["processed"] for chunk in chunks if "prompt_progress" in chunk]
        texts = [chunk for chunk in chunks if chunk["choices"][0]["delta"].get("content")]
        return progress, [chunk["timings"]["predicted_n"] for chunk in texts]

    assert told(ours) == told(alone) and all(told(ours))


@pytest.mark.parametrize(
    ("stops", "said", "ended_by"), [(["x", "there"], "Hello ", "there"), (["th.", "ere.!"], "Hello there.", None)]
)
async def test_anthropics_clients_are_told_the_stop_sequence(server, live_proxy, stops, said, ended_by):
    asked = {"model": "talker", "max_tokens": 9, "messages": [TASK], "stop_sequences": stops}
    sdk = anthropic.AsyncAnthropic(base_url=(await live_proxy()).url, api_key="dummy")
    async with sdk, sdk.messages.stream(**asked) as stream:
        replies = [await stream.get_final_message(), await sdk.messages.create(**asked)]
    alone = (await post(f"{server.url}/v1/messages", asked)).json
    assert (alone["content"][0]["text"], alone["stop_sequence"]) == (said, ended_by)
    for reply in replies:
        assert (reply.content[0].text, reply.stop_sequence) == (said, ended_by)
        assert reply.stop_reason == ("stop_sequence" if ended_by else "end_turn")
        assert reply.usage.output_tokens == alone["usage"]["output_tokens"]


async def test_a_users_message_after_a_denied_call_suits_a_template_that_demands_alternation(server, live_proxy):
    call = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "read_file", "arguments": '{"path": "a"}'}}
    denied = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    denied.append({"role": "tool", "tool_call_id": call["id"], "content": "Denied."})
    denied[0]["content"] = [text("I will"), text("read it.")]
    again = {"role": "user", "content": "Read the other one."}
    proxy = await live_proxy()
    for between, repairs in (
        (denied, "reply_added:1"),
        ([], None),
        ([*denied, {"role": "assistant", "content": "Oh."}], None),
    ):
        body = {"model": "mistral", "messages": [SYSTEM, TASK, *between, again], "tools": TOOLS}
        assert ((await post(server.url + COMPLETIONS, body)).status == 200) == (len(between) == 3)
        assert (await proxy.post(COMPLETIONS, body)).status == 200 and proxy.log[-1].get("repairs") == repairs
        prompt = rendered(await proxy.post(COMPLETIONS, body | {"_debug_render_only": True}))
        assert TASK["content"] in prompt and prompt.endswith("Read the other one.[/INST]")


@pytest.mark.parametrize("pattern", ["[a-z]+", "^src/", r"\.py$", "^[a-zA-Z.]+$"])
async def test_a_pattern_without_anchors_is_shown_to_the_model_and_stops_nothing(server, live_proxy, pattern):
    tools = [*TOOLS, tool("find", names={"type": "array", "items": {"type": "string", "pattern": pattern}})]
    proxy = await live_proxy()
    body = say("qwen3", tools=tools)
    is_anchored = (await post(server.url + COMPLETIONS, body)).status == 200
    assert text_and_calls((await proxy.post(COMPLETIONS, body)).json)[1] == [["read_file", {"path": "README.md"}]]
    assert (proxy.upstream.generations[-1]["tools"] == tools) == is_anchored == pattern.startswith("^[")
    assert pattern.strip("\\") in await proxy.prompt(body)


@pytest.mark.both_servers
@pytest.mark.parametrize("pattern", ["^q", "^q|z", r"^[qz]\d"])
async def test_a_reply_is_held_to_a_pattern_without_anchors(live_proxy, pattern):
    wanted = {"type": "string", "pattern": pattern}
    reply = await (await live_proxy()).chat(say("llama3", format=wanted, options={"num_predict": 40, "seed": 1}))
    assert reply.json["message"]["content"].lstrip()[:2] in ('"q', '"z')


async def test_a_good_call_after_a_broken_one_is_delivered(live_proxy):
    """The server's grammar lets no scripted model write such a call."""

    async def reply(request, _):
        arguments = ['{"path": ', '{"path": "b"}'] if len(proxy.upstream.generations) == 1 else ['{"path": "a"}']
        calls = [{"index": at, "function": {"name": "read_file", "arguments": one}} for at, one in enumerate(arguments)]
        chunks = [json.dumps({"choices": [{"delta": {"tool_calls": [call]}}]}) for call in calls]
        return web.Response(text="".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"]))

    proxy = await live_proxy()
    proxy.upstream.reply = reply
    calls = text_and_calls((await proxy.post(COMPLETIONS, say("qwen3", tools=TOOLS))).json)[1]
    assert sorted(arguments["path"] for _, arguments in calls) == ["a", "b"]


@pytest.mark.parametrize("pattern", ["^a|^b", r"a\b", "(?!a)b"])
async def test_a_pattern_that_no_grammar_can_hold_gets_the_servers_own_error(live_proxy, pattern):
    reply = await (await live_proxy()).chat(say("llama3", format={"type": "string", "pattern": pattern}))
    assert reply.status == 400 and "Pattern must start" in reply.json["error"]


@pytest.mark.parametrize(
    ("model", "prefill", "stop"), [("talker", "```json", "```"), ("talker", "Q: ", "ere"), ("qwen3", "", "</think>")]
)
async def test_a_stop_sequence_passes_over_a_prefill_and_may_be_a_tag_of_the_template(
    server, live_proxy, model, prefill, stop
):
    messages = [TASK, {"role": "assistant", "content": prefill}] if prefill else [TASK]
    asked = {"model": model, "max_tokens": 9, "messages": messages, "stop_sequences": [stop]}
    ours, alone = [(await post(f"{url}/v1/messages", asked)).json for url in ((await live_proxy()).url, server.url)]
    assert ours["content"] == alone["content"]


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [("anthropic", {"n": 2}), ("chat", {"raw": True, "context": {"a": 1}, "format": "json", "system": "Be brief."})],
)
async def test_a_stray_field_spoils_no_reply(live_proxy, dialect, fields):
    reply = await (await live_proxy()).post(*request(dialect, "talker", tools=[], **fields))
    assert '"Hello there."' in reply.text and reply.headers["X-Versus-Left-Out"].split(",") == list(fields)
