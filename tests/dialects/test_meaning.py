"""Requests whose meaning is easily lost on the way."""

import json

import anthropic
import openai
import pytest

from tests.conversations import TASK, TOOLS, agent_chat, code, history, png, say
from tests.dialects.requests import request
from tests.fixtures import post, rendered
from tests.recording.helpers import records
from tests.upstreams import last, piece, replying
from versus_proxy.recording.format import Recording
from versus_proxy.recording.verify import Verifier
from versus_proxy.settings import Settings


@pytest.fixture
def openai_sdk():
    return lambda proxy: openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="dummy", max_retries=0)


async def changes_in(proxy, folder):
    await proxy.client.close()
    return [check.changes async for check in Verifier(Recording(folder), Settings()).checks()]


@pytest.mark.both_servers
@pytest.mark.parametrize(
    ("dialect", "explicit", "usual"),
    [
        ("native", {"truncate": False}, {"truncate": True}),
        ("responses", {"truncation": "disabled"}, {"truncation": "auto"}),
    ],
)
async def test_a_wish_not_to_be_truncated_gets_all_of_the_prompt_or_a_refusal(live_proxy, dialect, explicit, usual):
    proxy = await live_proxy()

    async def ask(rounds, fields):
        if dialect == "native":
            return await proxy.chat(agent_chat("caller", rounds, 500, **fields))
        return await proxy.post(*request(dialect, "caller", rounds, 500, **fields))

    refused = await ask(12, explicit)
    assert refused.status == 400 and "context_length_exceeded" in refused.text and "not to be truncated" in refused.text
    # It is over the budget, and within the window.
    assert [(await ask(6, fields)).action for fields in (explicit, usual)] == ["pass", "trim"]


@pytest.mark.both_servers
async def test_two_choices_are_two_replies(live_proxy, openai_sdk, tmp_path):
    proxy = await live_proxy(record=tmp_path / "kept")
    async with openai_sdk(proxy) as sdk:
        asked = {"model": "caller", "messages": [TASK], "tools": TOOLS, "seed": 5}
        one, two = [await sdk.chat.completions.create(**asked, n=n) for n in (1, 2)]
        async with sdk.chat.completions.stream(**asked | {"model": "talker", "tools": []}, n=2) as stream:
            streamed = await stream.get_final_completion()
    assert [(choice.index, len(choice.message.tool_calls)) for choice in two.choices] == [(0, 1), (1, 1)]
    assert (two.usage.prompt_tokens, two.usage.completion_tokens) == (
        one.usage.prompt_tokens,
        2 * one.usage.completion_tokens,
    )
    assert [(choice.message.content, choice.finish_reason) for choice in streamed.choices] == [
        ("Hello there.", "stop")
    ] * 2
    assert [sent.get("options", sent)["seed"] for sent in proxy.upstream.generations[1:3]] == [5, 6]
    assert await changes_in(proxy, tmp_path / "kept") == [{}] * 3


@pytest.mark.both_servers
@pytest.mark.parametrize("stream", [False, True])
async def test_functions_are_called_in_their_own_form(live_proxy, openai_sdk, stream):
    proxy = await live_proxy()
    earlier = {
        "role": "assistant",
        "content": None,
        "function_call": {"name": "read_file", "arguments": '{"path": "x.py"}'},
    }
    messages = [TASK, earlier, {"role": "function", "name": "read_file", "content": "print(12345)"}]
    asked = {"model": "twocalls", "messages": messages, "functions": [TOOLS[0]["function"]]}
    async with openai_sdk(proxy) as sdk:
        reply = await sdk.chat.completions.create(**asked, stream=stream)
        choices = [chunk.choices[0] async for chunk in reply] if stream else reply.choices
    said = [choice.delta if stream else choice.message for choice in choices]
    assert [json.loads(one.function_call.arguments) for one in said if one.function_call] == [{"path": "a"}]
    assert choices[-1].finish_reason == "function_call" and not any(one.tool_calls for one in said)
    prompt = rendered(await proxy.post("/v1/chat/completions", asked | {"_debug_render_only": True}))
    assert "x.py" in prompt and "<tool_response>\nprint(12345)" in prompt


@pytest.mark.parametrize(
    ("texts", "joined"), [(["12", "34"], "12\n34"), (["12\n", "", "34"], "12\n34"), (["a", " b"], "a b")]
)
async def test_text_blocks_do_not_run_together(fake_proxy, texts, joined):
    proxy = await fake_proxy()
    blocks = [{"type": "text", "text": text} for text in texts]
    result = {"type": "tool_result", "tool_use_id": "a", "content": blocks}
    await proxy.post(
        *request("anthropic", "fake", system=blocks, messages=[{"role": "user", "content": [result, *blocks]}])
    )
    await proxy.post(*request("responses", "fake", instructions=None, input=[{"role": "user", "content": blocks}]))
    assert [message["content"] for sent in proxy.upstream.generations for message in sent["messages"]] == [joined] * 4


@pytest.mark.both_servers
async def test_a_limit_of_zero_has_the_prompt_read_and_gives_no_reply(live_proxy):
    proxy = await live_proxy()
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="dummy") as sdk:
        asked = {"model": "talker", "max_tokens": 0, "messages": [TASK]}
        async with sdk.messages.stream(**asked) as stream:
            replies = [await stream.get_final_message(), await sdk.messages.create(**asked)]
    assert [(reply.content, reply.stop_reason) for reply in replies] == [([], "max_tokens")] * 2
    assert proxy.log[-1]["tokens"] > 10


async def test_without_tools_a_whole_reply_has_no_calls_and_a_stream_has_them_as_alone(ollama, live_proxy):
    proxy = await live_proxy()
    for stream in (False, True):
        body = say("caller", stream=stream)
        ours, alone = [(await post(f"{url}/api/chat", body)).text for url in (proxy.url, ollama.url)]
        assert ("tool_calls" in ours) == ("tool_calls" in alone) == stream and "I will read it now." in ours


async def test_the_route_for_compaction_is_guarded_and_its_item_can_be_sent_again(fake_proxy, openai_sdk):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("Half is renamed."), last())
    async with openai_sdk(proxy) as sdk:
        compacted = await sdk.responses.compact(model="fake", input=request("responses", "fake", 20)[1]["input"])
        assert (compacted.object, proxy.logged("chat")[-1]["action"]) == ("response.compaction", "trim")
        await sdk.responses.create(model="fake", input=[*(item.to_dict() for item in compacted.output), TASK])
    assert "Half is renamed." in proxy.upstream.generations[-1]["messages"][0]["content"]


def with_images(model, sizes, messages=(TASK,)):
    *earlier, request = messages
    images = [png(8, size) for size in sizes]
    return {"model": model, "stream": False, "messages": [*earlier, request | {"images": images}]}


@pytest.mark.both_servers
async def test_images_that_fit_pass_whatever_we_guess_of_them(live_proxy, tmp_path):
    proxy = await live_proxy(record=tmp_path / "kept")
    body = with_images("seer", [8, 9] * 5, history(3))
    reply = await proxy.chat(body)
    assert (reply.status, reply.action) == (200, "pass")
    assert 0 <= int(reply.headers["X-Versus-Prompt-Tokens"]) - reply.json["prompt_eval_count"] < 500
    # One count without an image, and one for each size. Later turns ask for none.
    assert len(proxy.upstream.generations) == 3 + 1
    counted = (await proxy.post("/versus/count", body)).json
    assert (counted["count"], counted["fits"], len(proxy.upstream.generations)) == ("bound", True, 4)
    assert len(records(tmp_path / "kept")[0].upstream) == 1 and await changes_in(proxy, tmp_path / "kept") == [{}]


@pytest.mark.both_servers
async def test_images_that_do_not_fit_are_refused_and_one_that_surely_fits_is_not_counted(live_proxy):
    proxy = await live_proxy(on_overflow="refuse")
    assert (await proxy.chat(with_images("seer", [8]))).action == "pass" and len(proxy.upstream.generations) == 1
    assert (await proxy.chat(with_images("seer", [8] * 300))).action == "refuse"


async def test_a_server_that_cannot_count_images_is_left_to_judge_them_but_not_a_long_text(fake_proxy):
    proxy = await fake_proxy(on_overflow="refuse")
    proxy.upstream.answers["/api/show"]["capabilities"].append("vision")
    assert (await proxy.chat(with_images("fake", [8] * 10))).action == "pass"
    assert (await proxy.chat(with_images("fake", [8], [TASK | {"content": code(5000)}]))).action == "refuse"


@pytest.mark.parametrize(("rounds", "told"), [(1, "disabled"), (20, "auto")])
async def test_a_response_says_whether_its_input_was_truncated(fake_proxy, rounds, told):
    assert (await (await fake_proxy()).post(*request("responses", "fake", rounds))).json["truncation"] == told


@pytest.mark.parametrize(("tools", "limit"), [([{"type": "web_fetch_20250910", "name": "web_fetch"}], 9), ([], 0)])
async def test_a_search_does_not_send_ollamas_own_route_what_it_would_misread(fake_proxy, tools, limit):
    offered = [*tools, {"type": "web_search_20250305", "name": "web_search"}]
    reply = await (await fake_proxy()).post(*request("anthropic", "fake", tools=offered, max_tokens=limit))
    assert (reply.action, reply.headers["X-Versus-Left-Out"]) == (
        "pass",
        "web_fetch,web_search" if tools else "web_search",
    )
