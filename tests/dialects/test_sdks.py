"""The official SDKs, through the proxy, against real servers."""

import anthropic
import openai
import pytest

from tests.dialects import requests


def prompt_tokens(message):
    return message.usage.input_tokens + (message.usage.cache_read_input_tokens or 0)


@pytest.fixture
async def sdks(live_proxy):
    proxy = await live_proxy()
    options = {"api_key": "unused", "max_retries": 0, "timeout": 60}
    async with (
        openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", **options) as one,
        anthropic.AsyncAnthropic(base_url=proxy.url, **options) as other,
    ):
        yield one, other


@pytest.mark.both_servers
async def test_chat_completions(sdks):
    body = requests.chat("twocalls", 20)
    whole = await sdks[0].chat.completions.create(**body)
    async with sdks[0].chat.completions.stream(**body, stream_options={"include_usage": True}) as stream:
        streamed = await stream.get_final_completion()
    for reply in (whole, streamed):
        calls = reply.choices[0].message.tool_calls
        assert [call.function.arguments for call in calls] == ['{"path":"a"}', '{"path":"b"}']
        assert len({call.id for call in calls}) == 2
        assert (reply.choices[0].finish_reason, reply.usage.prompt_tokens) == ("tool_calls", 4096)


@pytest.mark.both_servers
async def test_responses(server, sdks):
    server.needs((0, 17), "parse the scripted thinking")
    body = requests.responses("caller", 20)
    whole = await sdks[0].responses.create(**body)
    async with sdks[0].responses.stream(**body) as stream:
        streamed = await stream.get_final_response()
    for reply in (whole, streamed):
        assert [item.type for item in reply.output] == ["reasoning", "message", "function_call"]
        assert (reply.output_text.strip(), reply.usage.input_tokens) == ("I will read it now.", 4096)

    answer = {"type": "function_call_output", "call_id": whole.output[-1].call_id, "output": "Done."}
    again = await sdks[0].responses.create(**body | {"input": [*body["input"], *whole.output, answer]})
    assert again.status == "completed"
    cut = await sdks[0].responses.create(**body, max_output_tokens=1)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


@pytest.mark.both_servers
async def test_messages(server, sdks):
    server.needs((0, 17), "parse the scripted thinking")
    body = requests.anthropic("caller", 20)
    whole = await sdks[1].messages.create(**body)
    async with sdks[1].messages.stream(**body) as stream:
        streamed = await stream.get_final_message()
    for reply in (whole, streamed):
        assert [block.type for block in reply.content] == ["thinking", "text", "tool_use"]
        assert (reply.content[-1].input, reply.stop_reason) == ({"path": "README.md"}, "tool_use")
        assert prompt_tokens(reply) == 4096


@pytest.mark.both_servers
async def test_count_tokens_is_exact(sdks):
    body = requests.anthropic("caller", 2)
    counted = await sdks[1].beta.messages.count_tokens(**{key: body[key] for key in body if key != "max_tokens"})
    assert counted.input_tokens == prompt_tokens(await sdks[1].messages.create(**body))


@pytest.mark.both_servers
async def test_models_carry_the_window(sdks):
    await sdks[0].chat.completions.create(**requests.chat("talker"))
    assert {model.context_length for model in (await sdks[0].models.list()).data} >= {4096}
    assert (await sdks[0].models.retrieve("talker")).max_input_tokens == 3072
    with pytest.raises(openai.NotFoundError, match="absent"):
        await sdks[0].models.retrieve("absent")


@pytest.mark.filterwarnings("ignore:deprecated")
async def test_a_completion_is_refused_rather_than_clipped(sdks):
    with pytest.raises(openai.BadRequestError, match="prompt is too long") as refused:
        await sdks[0].completions.create(model="talker", prompt="word " * 20000)
    assert refused.value.code == "context_length_exceeded"
    stream = await sdks[0].completions.create(model="talker", prompt="Hi", stream=True)
    assert "".join([chunk.choices[0].text async for chunk in stream]) == "Hello there."
