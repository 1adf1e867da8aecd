"""A history as the units that stay or go together."""

from dataclasses import dataclass, field
from typing import Literal

from versus_proxy.chat import Continuation, Json

# Clients put tool output and reminders in user messages. Those are not the user speaking.
_WRAPPERS = ("tool_response", "tool_result", "system-reminder")

Kind = Literal["system", "user", "assistant"]


@dataclass(eq=False, slots=True)
class Turn:
    """A system message, a user's message, or an assistant's message with the results of its calls."""

    index: int
    kind: Kind
    positions: list[int] = field(default_factory=list)
    original: list[Json] = field(default_factory=list)
    messages: list[Json] = field(default_factory=list)
    tokens: int = 0
    dropped: bool = False

    @property
    def calls(self) -> list[Json]:
        return [call for message in self.original for call in message.get("tool_calls", ())]

    def answers(self) -> list[tuple[int, Json]]:
        """Each result's position with its call: by id where there is one, else in order."""
        waiting = self.calls
        pairs: list[tuple[int, Json]] = []
        for position, message in enumerate(self.original):
            if message.get("role") == "tool" and isinstance(message, Continuation):
                pairs += [(position, call) for _, call in pairs[-1:]]
            elif message.get("role") == "tool" and waiting:
                call_id = message.get("tool_call_id")
                match = next((i for i, call in enumerate(waiting) if call_id and call.get("id") == call_id), 0)
                pairs.append((position, waiting.pop(match)))
        return pairs


def split_turns(messages: list[Json]) -> list[Turn]:
    turns: list[Turn] = []
    callers: dict[str, Turn] = {}
    last_caller: Turn | None = None
    for position, message in enumerate(messages):
        role = message.get("role")
        kind: Kind = "system" if role in ("system", "developer") else "user" if is_real_user(message) else "assistant"
        turn = None
        if role == "tool":
            turn = callers.get(message.get("tool_call_id", ""), last_caller)
        elif (isinstance(message, Continuation) and turns[-1].kind in (kind, "user")) or (
            role == "user" and kind != "user" and turns and turns[-1].kind == "assistant"
        ):
            turn = turns[-1]
        if turn is None:
            turns.append(turn := Turn(len(turns), kind))
        if role == "assistant":
            last_caller = turn if message.get("tool_calls") else last_caller
            callers |= {call["id"]: turn for call in message.get("tool_calls", ()) if call.get("id")}
        turn.positions.append(position)
        turn.original.append(message)
        turn.messages.append(message)
    return turns


def is_real_user(message: Json) -> bool:
    if message.get("role") != "user":
        return False
    rest = message.get("content", "").strip()
    wrapped = False
    while tag := next((tag for tag in _WRAPPERS if rest.startswith(f"<{tag}>")), None):
        _, closed, rest = rest.partition(f"</{tag}>")
        wrapped, rest = bool(closed), rest.lstrip()
    return bool(rest) or not wrapped
