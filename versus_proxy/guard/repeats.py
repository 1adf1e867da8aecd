"""Notices a model that makes the same calls and gets the same results, step after step."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from versus_proxy.chat import Json, Message, call_arguments, marker, tool_name
from versus_proxy.chat.messages import REMINDER_TAG, with_content
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.model import Model

# From this many in a row, the model is told.
TELL_AT = 3
# After this many, one more is stopped.
STOP_AFTER = 6
NOTE = "\n\n" + marker(
    "you have made this same call several times running, with the same result each time. "
    "Unless you are waiting for it to change, use this result or try something else"
)
_OPENS = f"<{REMINDER_TAG}>"
_CLOSES = f"</{REMINDER_TAG}>"


@dataclass(slots=True)
class _Step:
    """The calls of one reply, and their results."""

    calls: list[tuple[str, Json]]
    results: list[str] = field(default_factory=list)
    # The position of its last result.
    end: int = 0
    times: int = 1


def with_repeats_pointed_out(messages: list[Message], _: Model) -> tuple[list[Message], list[Repair]]:
    noted = list(messages)
    step = None
    for step in _steps(messages):
        if step and step.times >= TELL_AT:
            result = messages[step.end]
            noted[step.end] = with_content(result, result.get("content", "") + NOTE)
    # The earlier notes were reported in their own turns.
    if step and step.times >= TELL_AT:
        return noted, [Repair("repeat_pointed_out", name) for name, _arguments in step.calls]
    return noted, []


def worn_out_calls(messages: list[Message]) -> list[tuple[str, Json]]:
    """The name and arguments of each call that must not be made yet again."""
    last = list(_steps(messages))[-1]
    return last.calls if last and last.times >= STOP_AFTER else []


def _steps(messages: list[Message]) -> Iterator[_Step | None]:
    """Each step, and a None wherever the user speaks, which starts the count afresh."""
    previous = None
    for step in _read_steps(messages):
        if step and previous and step.results and (step.calls, step.results) == (previous.calls, previous.results):
            step.times = previous.times + 1
        previous = step
        yield step


def _read_steps(messages: list[Message]) -> list[_Step | None]:
    steps: list[_Step | None] = [None]
    for position, message in enumerate(messages):
        role = message.get("role")
        if calls := message.get("tool_calls"):
            steps.append(_Step([(tool_name(call), call_arguments(call)) for call in calls]))
        elif role == "tool" and (step := steps[-1]):
            step.results.append(message.get("content", "").removesuffix(NOTE))
            step.results += message.get("images", ())
            step.end = position
        elif role == "user" and not _is_the_clients_own(message):
            steps.append(None)
    return steps


def _is_the_clients_own(message: Message) -> bool:
    if message.get("images"):
        # A screenshot that follows a call is part of its result, and may have changed.
        return False
    # The user's words may stand before, between or after the client's reminders.
    content = message.get("content", "")
    end = 0
    while (start := content.find(_OPENS, end)) >= 0:
        if content[end:start].strip():
            return False
        following = content.find(_OPENS, start + len(_OPENS))
        limit = following if following >= 0 else len(content)
        close = content.find(_CLOSES, start, limit)
        end = close + len(_CLOSES) if close >= 0 else limit
    return not content[end:].strip()
