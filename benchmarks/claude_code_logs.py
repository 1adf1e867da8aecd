"""Reads a log of Claude Code's as the native chat that it amounts to, without subagents and the client's summaries."""

import json
from collections.abc import Iterator
from contextlib import suppress

from versus_proxy.chat import Json, Message


def read_log(text: str) -> tuple[list[Message], list[str]]:
    """The messages, and those of their texts that the user typed."""
    messages: list[Json] = []
    typed = []
    for entry in _entries(text):
        content = entry["message"]["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if entry["type"] == "assistant":
            _add_to_reply(messages, blocks)
            continue
        for block in blocks:
            if block["type"] == "tool_result":
                result = text_in(block.get("content") or "")
                messages.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": result})
        if said := text_in(blocks):
            messages.append({"role": "user", "content": said})
            if not entry.get("isMeta"):
                typed.append(said)
    return [Message(**message) for message in messages], typed


def _entries(text: str) -> Iterator[Json]:
    for line in text.split("\n"):
        # A log that was copied while it was being written has a broken line.
        with suppress(ValueError):
            entry = json.loads(line)
            is_left_out = entry.get("isSidechain") or entry.get("isCompactSummary")
            if entry.get("type") in ("user", "assistant") and not is_left_out:
                yield entry


def _add_to_reply(messages: list[Json], blocks: list[Json]) -> None:
    """The log has an entry for each block of a reply."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    reply = messages[-1]
    reply["content"] += text_in(blocks)
    for block in blocks:
        if block["type"] == "thinking":
            reply["thinking"] = reply.get("thinking", "") + block["thinking"]
        elif block["type"] == "tool_use":
            call = {"id": block["id"], "function": {"name": block["name"], "arguments": block["input"]}}
            reply.setdefault("tool_calls", []).append(call)


def text_in(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content if block["type"] == "text")
