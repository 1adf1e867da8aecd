"""Lays a prompt out as labelled passages, for `explain --prompt` and the status page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from versus_proxy.chat import Chat, Message, Tool, call_arguments, to_json, tool_name
from versus_proxy.chat.messages import LOGBOOK_TAG
from versus_proxy.guard.decisions import Decision
from versus_proxy.history.keys import message_key

Mark = Literal["", "logbook", "shortened", "changed", "added", "hidden", "gone", "in the logbook"]

THINKING = "thinking"
# A template is asked what it does with thoughts only when a chat has to be cut.
UNCHECKED_THINKING = "thinking, which some templates leave out"


@dataclass(frozen=True, slots=True)
class Passage:
    """One tool, one message, or one message's thinking."""

    # The message's place in its list. None for a tool.
    position: int | None
    role: str
    # What it is, beyond its role: a tool's name, or "thinking".
    about: str
    text: str
    # What the proxy or the template did to it. Empty if it is as the client wrote it.
    mark: Mark = ""


def sent_passages(asked: Chat, generations: Sequence[Chat], decision: Decision) -> list[Passage]:
    """Lay out the first generation's prompt, and then the messages that later ones added to it."""
    first = generations[0]
    messages = list(first.messages)
    for later in generations[1:]:
        if later.messages[: len(messages)] == messages:
            messages = later.messages
    as_asked = set(map(message_key, asked.messages))
    as_mended = set(map(message_key, decision.request.history.messages))
    passages = [_of_tool(tool, "shortened" if tool_name(tool) in decision.abridged else "") for tool in first.tools]
    hidden_before = _thoughts_hidden_before(first.messages, decision)
    thinking = THINKING if decision.measured_costs else UNCHECKED_THINKING
    for position, (message, about) in enumerate(zip(messages, _tools_answered(messages), strict=True)):
        role = message.get("role", "")
        mark: Mark = "added"
        if position < len(first.messages):
            key = message_key(message)
            mark = "" if key in as_asked else "changed" if key in as_mended else _cut_in(message)
        if thought := message.get("thinking"):
            passages.append(Passage(position, role, thinking, thought, "hidden" if position < hidden_before else mark))
        passages.append(Passage(position, role, about, _text_of(message), mark))
    return passages


def clients_passages(asked: Chat, decision: Decision) -> list[Passage]:
    """Lay out what the client had, with the fate of each part."""
    request = decision.request
    # Cuts are placed in the mended history, which seldom has other positions than the client's.
    is_aligned = len(request.history.messages) == len(asked.messages)
    messages = asked.messages if is_aligned else request.history.messages
    tool_fates: dict[str, Mark] = dict.fromkeys(request.hidden_tools, "gone")
    cuts = {}
    if decision.action == "trim":
        tool_fates |= dict.fromkeys(decision.abridged, "shortened")
        cuts = {cut.position: cut for cut in reversed(decision.cuts)}
    passages = [_of_tool(tool, tool_fates.get(tool_name(tool), "")) for tool in asked.tools]
    for position, (message, about) in enumerate(zip(messages, _tools_answered(messages), strict=True)):
        role, cut = message.get("role", ""), cuts.get(position)
        fate: Mark = cut.fate if cut else ""
        if thought := message.get("thinking"):
            passages.append(Passage(position, role, THINKING, thought, fate))
        is_whole = cut is not None and cut.kind == "thinking" and bool(thought)
        passages.append(Passage(position, role, about, _text_of(message), "" if is_whole else fate))
    return passages


def _thoughts_hidden_before(messages: list[Message], decision: Decision) -> int:
    costs = decision.measured_costs
    return max((at + 1 for at, message in enumerate(messages) if costs and costs.hides_thinking(message)), default=0)


def _cut_in(message: Message) -> Mark:
    is_logbook = message.get("role") == "user" and f"<{LOGBOOK_TAG}>" in message.get("content", "")
    return "logbook" if is_logbook else "shortened"


def _tools_answered(messages: list[Message]) -> Iterator[str]:
    """Name the tool whose result each message is. Empty for other messages."""
    names: dict[str | None, str] = {}
    for message in messages:
        names |= {call.get("id"): tool_name(call) for call in message.get("tool_calls", ())}
        is_result = message.get("role") == "tool"
        yield message.get("tool_name") or names.get(message.get("tool_call_id"), "") if is_result else ""


def _of_tool(tool: Tool, mark: Mark) -> Passage:
    function = tool.get("function", {})
    text = f"{function.get('description') or ''}\n{to_json(function.get('parameters') or {}).decode()}"
    return Passage(None, "offered tool", tool_name(tool), text.strip(), mark)


def _text_of(message: Message) -> str:
    """Arguments are written without JSON's escapes, so that code in them can be read and searched."""
    lines = [message.get("content", ""), *("(an image)" for _ in message.get("images", ()))]
    for call in message.get("tool_calls", ()):
        lines.append(f"(calls {tool_name(call)})")
        for name, value in call_arguments(call).items():
            lines.append(f"  {name}: {value if isinstance(value, str) else to_json(value).decode()}")
    return "\n".join(filter(None, lines))
