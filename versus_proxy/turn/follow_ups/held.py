"""What the client is still owed when asking again is over: calls that waited, and what nothing better replaced."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from versus_proxy.chat import Call, tool_name
from versus_proxy.chat.events import Event, Text, ToolCall
from versus_proxy.turn.attempt import Attempt
from versus_proxy.turn.faults import Fault
from versus_proxy.turn.watch.shown import Shown, is_among


@dataclass(slots=True)
class Owed:
    events: list[Event] = field(default_factory=list)
    # The generation whose faults reach the client as they are, and those faults.
    origin: Attempt | None = None
    passed_on: list[Fault] = field(default_factory=list)


def settle(attempts: Sequence[Attempt], shown: Shown) -> Owed:
    owed = Owed()
    for number, attempt in enumerate(attempts, 1):
        if not owed.origin and (left := _unreplaced(attempts[:number], attempts[number:])):
            owed.origin = attempt
            owed.passed_on = left
        delivered = list(shown.calls)
        for held in attempt.gate.held:
            event = ToolCall(held) if not isinstance(held, Fault) else held.fallback
            if isinstance(held, Fault) and not any(held is fault for fault in owed.passed_on):
                continue
            if isinstance(event, Text):
                owed.events += shown.text_at_end(event)
            elif event and not is_among(event.call, delivered) and not (attempt.fitted.asked.one_call and shown.calls):
                owed.events.append(ToolCall(shown.add_call(event.call)))
    return owed


def _unreplaced(so_far: Sequence[Attempt], later: Sequence[Attempt]) -> list[Fault]:
    """Each new call takes the place of one fault, of its own tool's if there is one."""
    left = [fault for fault in so_far[-1].gate.faults if fault.fallback]
    if any(attempt.said_more for attempt in later):
        left = [fault for fault in left if isinstance(fault.fallback, ToolCall)]
    for call in _new_calls(so_far, later):
        same_tool = [fault for fault in left if fault.tool == tool_name(call)]
        for replaced in (same_tool or left)[:1]:
            left.remove(replaced)
    return left


def _new_calls(so_far: Sequence[Attempt], later: Sequence[Attempt]) -> list[Call]:
    known = [call for attempt in so_far for call in attempt.gate.good_calls]
    new: list[Call] = []
    for attempt in later:
        new += [call for call in attempt.gate.good_calls if not is_among(call, known + new)]
    return new
