"""Reads a transcript of the pi coding agent as the native chat that it amounts to, without the client's summaries."""

from benchmarks.claude_code_logs import text_in
from versus_proxy.chat import Call, Json, Message


def is_transcript(entries: object) -> bool:
    return isinstance(entries, list) and any(isinstance(one, dict) and "stopReason" in one for one in entries)


def read_transcript(entries: list[Json]) -> list[Message]:
    messages: list[Message] = []
    for entry in entries:
        if entry["role"] == "user":
            messages.append({"role": "user", "content": text_in(entry["content"])})
        elif entry["role"] == "toolResult":
            messages.append({"role": "tool", "content": text_in(entry["content"]), "tool_call_id": entry["toolCallId"]})
        elif entry["role"] == "assistant" and entry["content"]:
            messages.append(_reply(entry["content"]))
    return messages


def _reply(blocks: list[Json]) -> Message:
    thinking = "".join(block["thinking"] for block in blocks if block["type"] == "thinking")
    calls: list[Call] = [
        {"id": block["id"], "function": {"name": block["name"], "arguments": block["arguments"]}}
        for block in blocks
        if block["type"] == "toolCall"
    ]
    return {"role": "assistant", "content": text_in(blocks), "thinking": thinking, "tool_calls": calls}
