"""Plain words for sizes, cuts and repairs, which `explain` and the status page share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from versus_proxy.chat.repairs import Repair
from versus_proxy.trim import Cut
from versus_proxy.turn.faults import REMEDIES

if TYPE_CHECKING:
    from versus_proxy.recording import record

FIRST_NAMES = 3

SIZE_WORDS = {"exact": "", "bound": "at most ", "estimate": "about "}
CUT_WORDS = {
    "thinking": "its thinking",
    "images": "its images",
    "output": "output",
    "reminders": "the client's old reminders",
    "middle": "its middle",
    "messages": "the whole message",
    "results": "a result or a notice that there was no room to keep",
    "plan": "a plan or an answer that there was no room to keep",
    "state": "instructions or state that there was no room to keep",
}
_MESSAGE_WORDS = {"user": "A user's message", "assistant": "A reply", "tool": "A tool's result"}
REPAIR_WORDS: dict[str, str] = {
    "broken_arguments": "An earlier call's arguments were not JSON, and were mended",
    "image_left_out": "An image was left out, since the model can't see",
    "user_message_added": "A user message was added, since the template needs one",
    "reply_added": "An empty reply was added before a user message, since the template needs one",
    "instruction_placed": "A late system message was put where the model reads it",
    "repeat_pointed_out": "The model was told that it keeps making the same call",
    "call_from_text": "A call written as text was made a real call",
    "call_from_thinking": "A call left in the thinking was made a real call",
    "call_from_parser": "A call that Ollama's parser lost was recovered",
    "text_from_parser": "Text that Ollama's parser lost was recovered",
    "thinking_from_text": "A thought in the answer was moved to the thinking",
    "tool_name": "A misspelt tool name was corrected",
    "argument_name": "A misspelt argument name was corrected",
    "argument_type": "An argument was given its right type",
    "extra_call": "A call too many was dropped",
    **{kind: remedy.summary for kind, remedy in REMEDIES.items()},
}


@dataclass(frozen=True, slots=True)
class RepairCount:
    """How often one kind of repair was made for one tool."""

    kind: str
    tool: str
    count: int
    words: str


def cut_text(cut: Cut) -> str:
    """Say what a message was, and what became of it."""
    what = _MESSAGE_WORDS.get(cut.role, "A notice of the client's")
    if cut.tool:
        what = f"A call to {cut.tool}" if cut.role == "assistant" else f"A result of {cut.tool}"
    if cut.fate == "shortened":
        return f"{what}: shortened, and lost {CUT_WORDS[cut.kind]}"
    fate = "gone" if cut.fate == "gone" else "gone, but for the logbook's lines on it"
    return f"{what}: {fate}" if cut.kind == "messages" else f"{what}: {fate}; it was {CUT_WORDS[cut.kind]}"


def first_few(names: Sequence[str]) -> str:
    listed = ", ".join(names[:FIRST_NAMES])
    return f"{listed} and {len(names) - FIRST_NAMES} more" if len(names) > FIRST_NAMES + 1 else ", ".join(names)


def size_text(tokens: int, label: str) -> str:
    return f"{SIZE_WORDS[label]}{tokens:,} tokens"


def count_repairs(repairs: "Iterable[Repair | record.Repair]") -> list[RepairCount]:
    counts = Counter(repairs).items()
    return [RepairCount(one.kind, one.tool, count, REPAIR_WORDS.get(one.kind, one.kind)) for one, count in counts]
