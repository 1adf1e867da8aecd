"""A history as the units that stay or go together."""

from dataclasses import dataclass, field
from typing import Literal

from versus_proxy.chat import Call, Message
from versus_proxy.chat.messages import is_continuation

# Clients put tool output and reminders in user messages. Those are not the user speaking.
_WRAPPERS = ("tool_response", "tool_result", "system-reminder")

Kind = Literal["system", "user", "assistant"]


@dataclass(eq=False, slots=True)
class MessageGroup:
    """A system message, a user's message, or an assistant's message with the results of its calls."""

    index: int
    kind: Kind
    positions: list[int] = field(default_factory=list)
    original: list[Message] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    tokens: int = 0
    dropped: bool = False

    @property
    def calls(self) -> list[Call]:
        return [call for message in self.original for call in message.get("tool_calls", ())]

    def answers(self) -> list[tuple[int, Call]]:
        """Each result's position with its call: by id where there is one, else in order."""
        waiting = self.calls
        pairs: list[tuple[int, Call]] = []
        for position, message in enumerate(self.original):
            if message.get("role") == "tool" and is_continuation(message):
                pairs += [(position, call) for _, call in pairs[-1:]]
            elif message.get("role") == "tool" and waiting:
                call_id = message.get("tool_call_id")
                match = next((i for i, call in enumerate(waiting) if call_id and call.get("id") == call_id), 0)
                pairs.append((position, waiting.pop(match)))
        return pairs


def split_groups(messages: list[Message]) -> list[MessageGroup]:
    groups: list[MessageGroup] = []
    callers: dict[str, MessageGroup] = {}
    last_caller: MessageGroup | None = None
    for position, message in enumerate(messages):
        role = message.get("role")
        kind = _kind(message)
        group = None
        if role == "tool":
            group = callers.get(message.get("tool_call_id", ""), last_caller)
        elif (is_continuation(message) and groups[-1].kind in (kind, "user")) or (
            role == "user" and kind != "user" and groups and groups[-1].kind == "assistant"
        ):
            group = groups[-1]
        if group is None:
            groups.append(group := MessageGroup(len(groups), kind))
        if role == "assistant":
            last_caller = group if message.get("tool_calls") else last_caller
            callers |= {call["id"]: group for call in message.get("tool_calls", ()) if call.get("id")}
        group.positions.append(position)
        group.original.append(message)
        group.messages.append(message)
    return groups


def _kind(message: Message) -> Kind:
    if message.get("role") in ("system", "developer"):
        return "system"
    return "user" if is_real_user(message) else "assistant"


def is_real_user(message: Message) -> bool:
    if message.get("role") != "user":
        return False
    rest = message.get("content", "").strip()
    wrapped = False
    while tag := next((tag for tag in _WRAPPERS if rest.startswith(f"<{tag}>")), None):
        _, closed, rest = rest.partition(f"</{tag}>")
        wrapped, rest = bool(closed), rest.lstrip()
    return bool(rest) or not wrapped
