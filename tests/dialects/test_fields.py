"""Each field of the official SDKs' requests is honoured, reported or refused. A field that they add fails here."""

import typing

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as BetaMessage
from anthropic.types.message_create_params import MessageCreateParamsStreaming as Message
from ollama._types import ChatRequest, GenerateRequest, Options
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as ChatCompletion
from openai.types.completion_create_params import CompletionCreateParamsStreaming as Completion
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Response

from tests.conversations import TASK, TOOLS, png, say
from tests.dialects.requests import request
from tests.upstreams import last, piece, replying

TWO_CALLS = [{"function": {"name": "read_file", "arguments": {"path": path}}} for path in "ab"]
SAMPLERS = {"temperature": 0.25, "top_p": 0.5}
PENALTIES = SAMPLERS | {"frequency_penalty": 0.5, "presence_penalty": 0.5, "seed": 7, "stop": ["x"], "max_tokens": 9}
SERVICES = (
    "metadata moderation prompt_cache_key prompt_cache_options prompt_cache_retention safety_identifier service_tier "
    "store user"
)
JSON_FORMAT = {"type": "json_schema", "schema": {"type": "object"}}
USAGE = {"stream_options": {"include_usage": True}}

# For each API: its SDK's types; the fields that we honour, each with a value that must change what the server is sent
# or the client gets; those that we report; and those that we refuse.
APIS = {
    "chat": (
        [ChatCompletion],
        PENALTIES
        | USAGE
        | {"messages": [TASK], "max_completion_tokens": 9, "n": 2, "logprobs": True, "top_logprobs": 2, "tools": []}
        | {"reasoning_effort": "low", "response_format": {"type": "json_object"}, "tool_choice": "none"}
        | {"parallel_tool_calls": False, "functions": [TOOLS[0]["function"]], "function_call": "none"},
        f"{SERVICES} logit_bias prediction verbosity web_search_options",
        "audio modalities",
    ),
    "completions": (
        [Completion],
        PENALTIES | USAGE | {"prompt": "Other", "suffix": "End", "n": 2, "logprobs": 2},
        "logit_bias user",
        "best_of echo",
    ),
    "responses": (
        [Response],
        SAMPLERS
        | {"input": "Other", "instructions": "Other", "max_output_tokens": 9, "top_logprobs": 2, "tools": []}
        | {"include": ["message.output_text.logprobs"], "reasoning": {"effort": "low"}, "text": {"format": JSON_FORMAT}}
        | {"tool_choice": "none", "parallel_tool_calls": False},
        f"{SERVICES} access_programs background_options context_management image max_tool_calls storage_routing "
        "stream_options",
        "background conversation previous_response_id prompt",
    ),
    "anthropic": (
        [Message, BetaMessage],
        {"messages": [TASK, TASK], "system": "Other", "max_tokens": 9, "stop_sequences": ["x"], "tools": []}
        | {"thinking": {"type": "disabled"}, "output_config": {"format": JSON_FORMAT}, "tool_choice": {"type": "none"}},
        "billing_policy cache_control container context_management diagnostics fallback_credit_token fallbacks "
        "inference_geo mcp_servers metadata resumption server_timeout_minutes service_tier speed",
        "compaction thread",
    ),
}
# Every test sets the first two. The SDK sends the next three as headers. The last has a test of its own.
ELSEWHERE = {"model", "stream", "betas", "user_profile_id", "workspace_id", "truncation"}
# A value of the right type, for the fields whose type we check.
ASKING = {"stream_options": {"include_obfuscation": True}, "best_of": 2}
# What a field needs beside it.
BESIDE = {"functions": {"tools": []}, "function_call": {"tools": [], "functions": [TOOLS[0]["function"]]}}


def objects_in(annotation):
    """Each TypedDict that a type may be, or be a list of."""
    if hasattr(annotation, "__required_keys__"):
        yield typing.get_type_hints(annotation)
    for inner in typing.get_args(annotation):
        yield from objects_in(inner)


def fields_of(api):
    return {name: kind for one in APIS[api][0] for name, kind in typing.get_type_hints(one).items()}


def kinds_in(annotation):
    names = (name for one in objects_in(annotation) for name in typing.get_args(one.get("type")))
    return sorted({name for name in names if isinstance(name, str)})


def body_for(api, model="fake", **fields):
    if api == "completions":
        return "/v1/completions", {"model": model, "prompt": "Hi"} | fields
    path, body = request(api, model)
    return path, body | fields


def reported(reply):
    return set(reply.headers.get("X-Versus-Left-Out", "").split(",")) - {""}


@pytest.fixture
async def proxy(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.answers["/api/show"]["capabilities"] += ["thinking", "vision"]
    proxy.upstream.reply = replying(piece("Hi", tool_calls=TWO_CALLS) | {"logprobs": [{"token": "Hi"}]}, last())
    return proxy


@pytest.mark.parametrize("api", APIS)
def test_every_field_has_been_decided_on(api):
    _, honoured, left_out, refused = APIS[api]
    assert fields_of(api).keys() - ELSEWHERE == {*honoured, *left_out.split(), *refused.split()}


@pytest.mark.parametrize("api", APIS)
async def test_an_honoured_field_has_an_effect_and_is_not_reported(proxy, api):
    async def effect(**fields):
        proxy.upstream.requests.clear()
        reply = await proxy.post(*body_for(api, stream=True, **fields))
        assert (reply.status, reported(reply)) == (200, set()), fields
        return proxy.upstream.generations, [reply.text.count(sign) for sign in ("data: ", "call_", '"token"')]

    for name, value in APIS[api][1].items():
        beside = BESIDE.get(name, {})
        assert await effect(**beside | {name: value}) != await effect(**beside), name


@pytest.mark.both_servers
@pytest.mark.parametrize("api", APIS)
async def test_the_others_are_reported_or_refused(server, live_proxy, api):
    _, _, left_out, refused = APIS[api]
    proxy = await live_proxy()
    names = set(left_out.split())
    reply = await proxy.post(*body_for(api, "talker", **{name: ASKING.get(name, {"1": 1}) for name in names}))
    if not hasattr(server, "version"):
        if api == "completions":
            assert reply.action == "unguarded"
            return
        # llama-server has this one.
        assert ("logit_bias" in proxy.upstream.generations[-1]) == ("logit_bias" in names)
        names.discard("logit_bias")
    assert (reply.status, reported(reply)) == (200, names)
    for name in refused.split():
        reply = await proxy.post(*body_for(api, "talker", **{name: ASKING.get(name, "any")}))
        assert reply.status == 400 and reply.json["error"]["message"].startswith(f"{name} can't be served")


async def test_a_field_that_no_sdk_has_is_reported_and_one_that_asks_for_nothing_is_not(proxy):
    usual = {"store": False, "metadata": {}, "n": 1, "modalities": ["text"], "user": None, "service_tier": "auto"}
    assert reported(await proxy.post(*body_for("chat", **usual))) == set()
    assert reported(await proxy.post(*body_for("chat", **usual, enable_thinking=False))) == {"enable_thinking"}


@pytest.mark.parametrize(
    ("api", "name", "honoured"),
    [
        ("chat", "stream_options", "include_usage"),
        ("responses", "reasoning", "effort summary generate_summary"),
        ("responses", "text", "format"),
        ("anthropic", "thinking", "type budget_tokens"),
        ("anthropic", "output_config", "effort format"),
    ],
)
async def test_the_keys_of_an_object_are_reported_too(proxy, api, name, honoured):
    others = {key for one in objects_in(fields_of(api)[name]) for key in one} - set(honoured.split())
    reply = await proxy.post(*body_for(api, **{name: dict.fromkeys(others, "any")}))
    assert reported(reply) == {f"{name}.{key}" for key in others} != set()


@pytest.mark.parametrize("api", ["chat", "anthropic"])
async def test_the_keys_of_a_message_are_reported_too(proxy, api):
    read = {"role", "content", "tool_calls", "function_call", "tool_call_id", "refusal"}
    others = {key for one in objects_in(fields_of(api)["messages"]) for key in one} - read
    reply = await proxy.post(*body_for(api, messages=[TASK | dict.fromkeys(others, "any")]))
    assert reported(reply) == {f"messages.{key}" for key in others} != set()


@pytest.mark.parametrize("api", ["responses", "anthropic"])
async def test_a_tool_that_only_the_apis_owner_has_is_left_out_and_reported(proxy, api):
    for kind in set(kinds_in(fields_of(api)["tools"])) - {"function", "custom", "namespace"}:
        tool = {"type": kind} if kind == "mcp_toolset" else {"type": kind, "name": "theirs"}
        path, body = request(api, "fake", tools=[*TOOLS, tool])
        reply = await proxy.post(f"/p/strict{path}", body)
        if reply.action != "unguarded":
            (name,) = reported(reply)
            assert kind.startswith(name) and proxy.upstream.generations[-1]["tools"] == TOOLS
        else:
            assert kind.startswith("web_search")


async def test_a_block_that_is_not_read_is_reported(proxy):
    read = {"text", "image", "thinking", "redacted_thinking", "tool_use", "tool_result", "server_tool_use"}
    read |= {"search_result", "web_search_tool_result", "compaction"}
    contents = [one["content"] for one in objects_in(fields_of("anthropic")["messages"])]
    others = {kind for content in contents for kind in kinds_in(content)} - read
    message = {"role": "user", "content": [{"type": kind} for kind in others]}
    assert reported(await proxy.post(*body_for("anthropic", messages=[message]))) == others


async def test_an_item_that_is_not_read_is_reported(proxy):
    read = {"message", "reasoning", "compaction", "compaction_trigger", "additional_tools", "web_search_call"}
    read |= {"tool_search_call", "tool_search_output", "item_reference"}
    read |= {f"{kind}_call{end}" for kind in ("function", "custom_tool") for end in ("", "_output")}
    others = set(kinds_in(fields_of("responses")["input"])) - read
    reply = await proxy.post(*body_for("responses", input=[TASK, *({"type": kind} for kind in others)]))
    assert reported(reply) == others


@pytest.mark.both_servers
@pytest.mark.parametrize("kind", [ChatRequest, GenerateRequest])
async def test_a_native_field_reaches_the_server_or_is_reported(server, live_proxy, kind):
    values = {"keep_alive": "1m", "logprobs": True, "top_logprobs": 1, "width": 8, "height": 8, "steps": 1}
    # Each of these has a test of its own.
    read = {"model", "stream", "options", "format", "messages", "tools", "think", "images"}
    read |= {"prompt", "suffix", "system", "template", "context", "raw"}
    fields = {name: values[name] for name in kind.model_fields.keys() - read}
    options = dict.fromkeys(Options.model_fields, 1) | {
        "stop": ["x"],
        "num_ctx": 4096,
        "use_mmap": True,
        "num_gpu": 0,
        # From Ollama 0.30 a model doesn't load if this names a GPU that isn't there.
        "main_gpu": -1,
    }
    options |= {"num_batch": 512}
    proxy = await live_proxy()
    proxy.upstream.reply = replying(last())
    start = say("talker") if kind is ChatRequest else {"model": "talker", "prompt": "Hi"}
    reply = await proxy.post(
        "/api/chat" if kind is ChatRequest else "/api/generate", start | fields | {"options": options}
    )
    sent = proxy.upstream.generations[-1]
    reached = {*sent, *sent.get("options", ())}
    reached |= {ours for ours, its in {"num_predict": "max_tokens", "num_keep": "n_keep"}.items() if its in sent}
    assert {*fields, *options} - reached == reported(reply)


async def test_an_image_by_its_address_is_refused_for_ollama(proxy):
    for url, status in (("http://127.0.0.1:9/a.png", 400), (f"data:image/png;base64,{png()}", 200)):
        message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
        reply = await proxy.post(*body_for("chat", messages=[message]))
        assert (reply.status, "doesn't fetch images" in reply.text) == (status, status == 400)
