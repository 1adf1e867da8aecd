"""Agent conversations of any length, made from a seed."""

import random
import struct
import zlib
from base64 import b64encode

SYSTEM = {"role": "system", "content": "You are a careful coding agent. Read before you edit."}
TASK = {"role": "user", "content": "Rename the invoice module to billing and keep the tests green."}
WORDS = "invoice total amount customer order line price tax ledger entry batch account report status".split()  # noqa: SIM905


def tool(name, description="Read a file from the workspace.", /, **properties):
    properties = properties or {"path": {"type": "string", "description": "Relative to the root"}}
    parameters = {"type": "object", "required": list(properties), "properties": properties}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [tool("read_file")]


def code(tokens, seed=0):
    """Python-like text of about this many tokens in Qwen's vocabulary."""
    pick = random.Random(seed).choice
    lines = (
        f"    {pick(WORDS)}_{pick(WORDS)} = {pick(WORDS)}.get({pick(WORDS)}, {pick(range(9))})" for _ in range(999999)
    )
    return "\n".join(next(lines) for _ in range(max(1, round(tokens / 11.7))))


def png(width=8, height=8):
    """A grey picture, as base64."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\x80" * width) * height))
    return b64encode(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")).decode()


def tool_round(number, output, name="read_file", arguments=None, **more):
    call = {"id": f"call_{number}", "function": {"name": name, "arguments": arguments or {"path": f"src/m{number}.py"}}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call], **more},
        {"role": "tool", "content": output, "tool_call_id": call["id"]},
    ]


def history(rounds, tokens=600, seed=0):
    results = (tool_round(number, code(tokens, seed * 10000 + number)) for number in range(rounds))
    return [SYSTEM, TASK, *(message for pair in results for message in pair)]


def chat(model, messages, **fields):
    return {"model": model, "messages": messages, "stream": False, **fields}


def agent_chat(model, rounds, tokens=600, **fields):
    return chat(model, history(rounds, tokens), tools=TOOLS, **fields)


def say(model, text="Hello", **fields):
    return chat(model, [{"role": "user", "content": text}], **fields)
