"""A closed thought, through Ollama's own renderers and parsers."""

import pytest

from tests.conversations import TOOLS, chat, code, history, say
from tests.dialects.requests import PATHS, events, request
from tests.fixtures import post, rendered
from tests.lab import models
from tests.upstreams import piece, streamed
from versus_proxy.recording.format import Recording
from versus_proxy.recording.verify import Verifier
from versus_proxy.settings import Settings

THOUGHT = "The totals come first. " + code(60).strip()
JSON_CALL = '<tool_call>\n{"name": "read_file", "arguments": {"path": "a.py"}}\n</tool_call>'
THINKING_TEMPLATE = '''TEMPLATE """{{- if .Tools }}Tools:{{ .Tools }}{{ end }}
{{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}
{{- if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", \
"arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>{{ end }}
{{- if not $last }}<|im_end|>{{ else if ne .Role "assistant" }}<|im_end|><|im_start|>assistant
{{ end }}{{ end }}"""
'''
CHANNELS = '''TEMPLATE """{{- if .Tools }}Tools:{{ .Tools }}{{ end }}
{{- range .Messages }}{{ if .Thinking }}<|start|>assistant<|channel|>analysis<|message|>{{ .Thinking }}<|end|>{{ end }}
{{- if .Content }}<|start|>{{ .Role }}<|message|>{{ .Content }}<|end|>{{ end }}
{{- range .ToolCalls }}<|start|>assistant to={{ .Function.Name }}<|call|>{{ end }}{{ end }}<|start|>assistant"""
PARSER harmony
'''


def built_in(name):
    return f"TEMPLATE {{{{ .Prompt }}}}\nRENDERER {name}\nPARSER {name}\n"


# Each family's Modelfile, what ends a thought in its prompts, and its call.
FAMILIES = {
    "qwen3.5": (models.QWEN35, "\n</think>\n\n", "".join(models.call("read_file", path="a.py"))),
    "qwen3-vl": (built_in("qwen3-vl-thinking"), "\n</think>\n\n", JSON_CALL),
    "gemma4": (built_in("gemma4"), "\n<channel|>", '<|tool_call>call:read_file{path:<|"|>a.py<|"|>}<tool_call|>'),
    "template": (THINKING_TEMPLATE, "</think>", JSON_CALL),
    "harmony": (CHANNELS, "<|end|>", '<|channel|>commentary to=functions.read_file<|message|>{"path": "a.py"}'),
}


def thinks_first(tap):
    """A scripted model has one reply, so the tap gives the thought and leaves the second generation to Ollama."""

    async def think(incoming, _):
        tap.reply = None
        return await streamed(incoming, piece(thinking=THOUGHT))

    tap.reply = think


@pytest.mark.parametrize("rounds", [0, 2])
@pytest.mark.parametrize("family", FAMILIES)
async def test_the_second_prompt_goes_on_from_the_first_and_its_call_is_parsed(ollama, live_proxy, family, rounds):
    ollama.needs((0, 20), "run all of these parsers")
    modelfile, thoughts_end, said = FAMILIES[family]
    ollama.add(f"acts-{family}", models.Recipe("own", modelfile, (said,)))
    proxy = await live_proxy(thinking_budget=40)
    thinks_first(proxy.upstream)
    body = chat(f"acts-{family}", history(rounds, 20), tools=TOOLS, think=True, keep_alive="2s")
    message = (await proxy.chat(body)).json["message"]
    assert (message["thinking"], message["content"]) == (THOUGHT, "")
    assert [made["function"]["arguments"] for made in message["tool_calls"]] == [{"path": "a.py"}]

    prompts = [sent | {"_debug_render_only": True, "stream": False} for sent in proxy.upstream.generations]
    first, second = [rendered(await post(f"{ollama.url}/api/chat", prompt)) for prompt in prompts]
    if family == "gemma4" and ollama.version < (0, 32, 1):
        assert THOUGHT in second and "<|think|>" not in second
    else:
        assert second.startswith(first) and THOUGHT + thoughts_end in second


@pytest.mark.parametrize("dialect", PATHS)
async def test_each_api_streams_one_reply_that_is_counted_recorded_and_verified(ollama, live_proxy, tmp_path, dialect):
    ollama.needs((0, 17), "parse the scripted thinking")
    ollama.add("acts", models.Recipe("own", models.QWEN35, (FAMILIES["qwen3.5"][2],)))
    asks_itself = {"thinking": {"type": "enabled", "budget_tokens": 40}} if dialect == "anthropic" else {}
    proxy = await live_proxy(record=tmp_path / "kept", thinking_budget=None if asks_itself else 40)
    thinks_first(proxy.upstream)
    reply = await proxy.post(*request(dialect, "acts", stream=True, **asks_itself))
    kinds = [event.get("type") for event in events(reply.text) if isinstance(event, dict)]
    assert "The totals come first" in reply.text and "a.py" in reply.text
    assert kinds.count("message_start") + kinds.count("response.created") == (dialect != "chat")
    assert 'kind="long_thought",model="acts:latest"} 1.0' in (await proxy.get("/versus/metrics")).text

    await proxy.client.close()
    checks = [check async for check in Verifier(Recording(tmp_path / "kept"), Settings()).checks()]
    assert [(check.changes, check.ran_again) for check in checks] == [({}, True)]


# Before long, the random weights of the hybrid write half a character, on which llama-server gives up.
@pytest.mark.parametrize(("model", "budget"), [("ponderer", 100), ("hybrid", 8)])
async def test_the_first_prompt_is_not_read_again(ollama, own_ollama, start_proxy, model, budget):
    ollama.needs((0, 30), "log what it reads")
    own_ollama.require("hybrid")
    own_ollama.add("ponderer", models.Recipe("qwen2", models.QWEN35, (" maybe so", " or else not"), loop=True))
    proxy = await start_proxy(own_ollama.url, thinking_budget=budget)
    reply = (await proxy.chat(say(model, code(2500), options={"num_predict": 2 * budget, "seed": 3}))).json
    assert proxy.log[-1]["repairs"] == "long_thought:1" and reply["message"]["content"]
    print(f"\n{model}: read {own_ollama.tokens_read()[-1]} of {proxy.log[-1]['tokens']}")
    assert own_ollama.tokens_read()[-1] < proxy.log[-1]["tokens"] / 4
