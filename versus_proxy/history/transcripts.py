"""A history that a client has written out as labelled text, as OpenCode and Cline do to have it summarised."""

import json
import re
from contextlib import suppress

from versus_proxy.chat import Call, Json, Message, call_arguments, to_json, tool_name
from versus_proxy.chat.messages import LOGBOOK_TAG

_LABEL = re.compile(
    r"^\[(User|Assistant|Bot|(?:Assistant|Bot) (?:reasoning|thinking|tool calls?)|Tool result|Tool error"
    r"|System update|Synthetic context|Shell)\]: ",
    re.MULTILINE,
)
_END = "\n</conversation>"
_NAMED_TEXT = re.compile(r'(?<!\w)(\w+)=("(?:[^"\\]|\\.)*")')
_LABELS = {"user": "User", "assistant": "Assistant", "tool": "Tool result", "system": "System update"}


def read_transcript(text: str) -> tuple[str, list[Message], str]:
    """The text before the history, its messages without their thinking, and the text after it."""
    body, end, after = text.rpartition(_END) if _END in text else (text, "", "")
    before, *sections = _LABEL.split(body)
    if not sections:
        return "", [{"role": "user", "content": body}], end + after
    messages: list[Message] = []
    for label, section in zip(sections[::2], sections[1::2], strict=True):
        content = section.rstrip("\n")
        if label.endswith(("call", "calls")):
            messages.append({"role": "assistant", "tool_calls": [_read_call(content)]})
        elif label in ("Assistant", "Bot"):
            messages.append({"role": "assistant", "content": content})
        elif label.startswith(("Tool", "Shell")):
            messages.append({"role": "tool", "content": f"Error: {content}" if label == "Tool error" else content})
        elif not label.endswith(("reasoning", "thinking")):
            messages.append({"role": "user" if label == "User" else "system", "content": content})
    return before, messages, end + after


def write_transcript(messages: list[Message]) -> str:
    sections = []
    for message in messages:
        if content := message.get("content", ""):
            has_labels_of_its_own = content.startswith(f"<{LOGBOOK_TAG}>")
            sections.append(content if has_labels_of_its_own else f"[{_LABELS[message['role']]}]: {content}")
        for call in message.get("tool_calls", ()):
            sections.append(f"[Assistant tool call]: {tool_name(call)}({to_json(call_arguments(call)).decode()})")
    return "\n".join(sections)


def _read_call(text: str) -> Call:
    name, _, rest = text.partition("(")
    return {"function": {"name": name, "arguments": _read_arguments(rest.removesuffix(")"))}}


def _read_arguments(text: str) -> Json:
    """OpenCode writes one object, and Cline name=value."""
    with suppress(ValueError, RecursionError):
        if text.startswith("{"):
            return dict(json.loads(text))
        if named := _NAMED_TEXT.findall(text):
            return {name: json.loads(value) for name, value in named}
    return {"arguments": text}
