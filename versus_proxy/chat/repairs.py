"""The record of something that we mended in a history or a reply."""

from dataclasses import dataclass
from typing import Literal

HistoryKind = Literal[
    "broken_arguments",
    "image_left_out",
    "user_message_added",
    "reply_added",
    "instruction_placed",
    "repeat_pointed_out",
]
# Mended while the reply streamed.
MendKind = Literal[
    "call_from_text",
    "call_from_thinking",
    "call_from_parser",
    "text_from_parser",
    "thinking_from_text",
    "tool_name",
    "argument_name",
    "argument_type",
    "extra_call",
]


@dataclass(frozen=True, slots=True)
class Repair:
    """One mend. It holds no text of a prompt or a reply: `tool` is a name from the request, or empty."""

    # A `HistoryKind`, a `MendKind`, or the kind of a fault.
    kind: str
    tool: str = ""
