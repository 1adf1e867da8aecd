"""What the client is still owed when asking again is over: calls that waited, and what nothing better replaced."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from versus_proxy.chat import Call, call_arguments, tool_name
from versus_proxy.chat.events import Event, Text, ToolCall
from versus_proxy.turn.attempt import Attempt
from versus_proxy.turn.faults import Fault
from versus_proxy.turn.watch.shown import Shown, is_among


@dataclass(slots=True)
class Owed:
    events: list[Event] = field(default_factory=list)
    # The faults that reach the client as they are, and the generation of the first.
    passed_on: list[Fault] = field(default_factory=list)
    origin: Attempt | None = None


def settle(attempts: Sequence[Attempt], shown: Shown) -> Owed:
    owed = Owed()
    for held in _in_order(attempts, shown):
        event = held.fallback if isinstance(held, Fault) else ToolCall(held)
        if isinstance(held, Fault) and event:
            owed.passed_on.append(held)
            owed.origin = owed.origin or next(attempt for attempt in attempts if held in attempt.gate.held)
        if isinstance(event, Text):
            owed.events += shown.text_at_end(event)
        elif event and not (attempts[0].fitted.asked.one_call and shown.calls):
            owed.events.append(ToolCall(shown.add_call(event.call)))
    return owed


def _in_order(attempts: Sequence[Attempt], shown: Shown) -> list[Call | Fault]:
    """A later generation's call takes the place of the fault that it mends."""
    places: list[Call | Fault] = []
    for attempt in attempts:
        standing = [*shown.calls, *(one for one in places if not isinstance(one, Fault))]
        faults = [one for one in places if isinstance(one, Fault)]
        for held in attempt.gate.held:
            if not attempt.corrected:
                places.append(held)
            elif isinstance(held, Fault):
                is_muted = attempt.calls_only and isinstance(held.fallback, Text)
                if not is_muted and not any(fault.fallback for fault in faults):
                    places.append(held)
            elif not _repeats_one(held, standing, faults):
                _put(held, places, faults)
    return places


def _put(call: Call, places: list[Call | Fault], faults: list[Fault]) -> None:
    if not faults:
        places.append(call)
        return
    mended = max(faults, key=lambda fault: (_likeness_to_fault(call, fault), not fault.tool))
    faults.remove(mended)
    places[places.index(mended)] = call


def _repeats_one(call: Call, standing: list[Call], faults: list[Fault]) -> bool:
    """Told not to, models make their good calls again, and seldom in the very same words."""
    to_standing = max((_likeness(call, other) for other in standing), default=0)
    to_faults = max((_likeness_to_fault(call, fault) for fault in faults), default=0)
    return is_among(call, standing) or to_standing > max(to_faults, 1)


def _likeness_to_fault(call: Call, fault: Fault) -> int:
    if isinstance(fault.fallback, ToolCall):
        return _likeness(call, fault.fallback.call)
    return int(fault.tool == tool_name(call))


def _likeness(call: Call, other: Call) -> int:
    """One for the same tool, and then one for each equal argument."""
    if tool_name(call) != tool_name(other):
        return 0
    return 1 + sum(item in call_arguments(other).items() for item in call_arguments(call).items())
