"""Seeded chat completions that fit, with images, efforts, samplers and limits, and what an SDK makes of a reply."""

import json
import random

import openai

from tests.conversations import TOOLS, code, png, tool

REFERRING = tool("move", to={"$ref": "#/$defs/place"}, how={"oneOf": [{"const": "copy"}, {"const": "link"}]})
REFERRING["function"]["parameters"]["$defs"] = {"place": {"type": "string"}}
FIELDS = {
    "temperature": [0, 0.3],
    "top_p": [0.5],
    "top_k": [3],
    "min_p": [0.1],
    "seed": [7],
    "frequency_penalty": [0.1],
    "logit_bias": [{"15": -5}],
    "dry_multiplier": [0.1],
    "max_tokens": [0, 1, 2, 100_000],
    "stop": ["ere", [" it", "ere."]],
    "reasoning_effort": ["low", "high", "xhigh"],
    "chat_template_kwargs": [{"enable_thinking": False}],
    "parallel_tool_calls": [True],
}


def image(size=8):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png(size)}", "detail": "low"}}


def text(words):
    return {"type": "text", "text": words}


def generated(seed):
    chance = random.Random(seed)
    model = chance.choice(["seer", "seer", "talker", "qwen3", "caller"])

    def content(may_show=False):
        parts = [text(code(15, chance.random())) for _ in range(chance.randint(1, 3))]
        parts += [
            image(chance.choice([8, 9])) for _ in range(chance.randrange(4) if may_show and model == "seer" else 0)
        ]
        chance.shuffle(parts)
        return parts if len(parts) > 1 else parts[0]["text"]

    messages = [{"role": chance.choice(["system", "developer"]), "content": content()}] * chance.randrange(2)
    messages.append({"role": "user", "content": content(may_show=True), "name": "me"})
    for number in range(chance.randrange(3)):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "read_file", "arguments": '{"path":"a"}'}}
        messages.append({"role": "assistant", "content": None, "reasoning_content": "Look.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": content(may_show=True)})
    if model != "caller" and chance.random() < 0.3:
        messages += [{"role": "system", "content": "Be brief."}, {"role": "user", "content": content(may_show=True)}]
    if model in ("seer", "talker") and chance.random() < 0.3:
        messages.append({"role": "assistant", "content": "Well, "})
    fields = {name: chance.choice(FIELDS[name]) for name in chance.sample(sorted(FIELDS), 5)}
    if model in ("qwen3", "caller"):
        # We withhold a call that is cut off, and these models' scripts hold their thought in any case.
        fields = {
            name: value for name, value in fields.items() if name not in ("max_tokens", "stop", "chat_template_kwargs")
        }
        fields["tools"] = [*TOOLS, REFERRING]
    return {"model": model, "messages": messages, "stream": chance.random() < 0.5} | fields


async def heard(url, body):
    """What a program that uses the SDK learns from the reply."""
    named = {name: body[name] for name in ("model", "messages", "stream")}
    usage = {"stream_options": {"include_usage": True}} if body["stream"] else {}
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0) as sdk:
        reply = await sdk.chat.completions.create(**named, extra_body=body | usage)
        chunks = [chunk async for chunk in reply] if body["stream"] else [reply]
    choices = [choice for chunk in chunks for choice in chunk.choices]
    said = [choice.delta if body["stream"] else choice.message for choice in choices]
    functions = [call.function for one in said for call in one.tool_calls or ()]
    return {
        "text": "".join(one.content or "" for one in said),
        "thinking": "".join(getattr(one, "reasoning_content", None) or getattr(one, "reasoning", "") for one in said),
        "call": [
            "".join(one.name or "" for one in functions),
            json.loads("".join(one.arguments for one in functions) or "0"),
        ],
        "end": choices[-1].finish_reason,
        "usage": (chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens),
        "server": {(chunk.model, chunk.system_fingerprint) for chunk in chunks},
        "timings": getattr(chunks[-1], "timings", {}).keys(),
    }
