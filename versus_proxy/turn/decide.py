"""Decides from a turn's outcomes whether to ask again, and else how the turn ends. The rules are in `faults.py`."""

from dataclasses import dataclass
from http import HTTPStatus

from versus_proxy.chat import Call, ProxyError, call_arguments, marker, tool_name
from versus_proxy.chat.events import Event, Text, ToolCall
from versus_proxy.settings import Policy
from versus_proxy.turn.attempt import mends_replies
from versus_proxy.turn.faults import MOST_RETRIES, REMEDIES, Ending, Fault, Retry
from versus_proxy.turn.outcome import Outcome, Outcomes, is_among, numbered
from versus_proxy.upstream.failures import RejectedPromptError


def decide_next(outcomes: Outcomes, policy: Policy) -> Retry | None:
    """Say how the model is to be asked again. None if the turn is over."""
    last, earlier = outcomes[-1], Outcomes(outcomes[:-1])
    fault, chat = last.fault, last.fitted.request.chat
    if not fault:
        return "refit" if last.was_rejected else None
    if fault.thought:
        # A server that rejects a closed thought may still answer with thinking off.
        is_working = not last.failure or isinstance(last.failure, RejectedPromptError)
        remedy = REMEDIES["long_thought"]
        return remedy.retry if is_working and earlier.stopped_thoughts < remedy.retries else None

    remedy = fault.remedy
    tries = sum(other.kind == fault.kind for other in earlier.faults)
    if last.failure or tries >= remedy.retries or len(earlier.counted_faults) >= MOST_RETRIES:
        return None
    if outcomes.sent_calls and not remedy.retries_after_calls:
        return None
    # A program can't read two starts as one reply.
    can_go_on = not last.broke_off and (chat.takes_notices or not outcomes.spoke)
    return remedy.retry if remedy.without_repair or (mends_replies(chat, policy) and can_go_on) else None


@dataclass(frozen=True, slots=True)
class Conclusion:
    """How a turn ends."""

    ending: Ending
    # What the client is still owed, in order: the calls and texts that were held back, and our notice.
    events: list[Event]
    finish_reason: str | None
    # For the log and the page. Not all of them go into the reply.
    notices: list[str]
    # The client gets this in place of a reply that has nothing of use in it.
    error: ProxyError | None


def conclude(outcomes: Outcomes) -> Conclusion:
    last = outcomes[-1]
    request = last.fitted.request
    held = _in_order(outcomes)
    events = _owed(held, outcomes)
    passed_on = next((one for one in held if isinstance(one, Fault) and one.original), None)
    final = _final(outcomes, passed_on)
    fault = final.fault or passed_on
    if fault and fault.remedy.if_it_stays == "first reply":
        fault = None
    reason = _finish_reason(final, fault)

    tries = len(Outcomes(outcomes[:-1]).faults) + 1
    of_fault = [f"{fault.notice} ({tries} tries)" if tries > 1 else fault.notice] if fault else []
    # Without tools, a program may be reading the reply.
    in_reply = list(last.fitted.notices) if request.chat.tools else []
    in_reply += of_fault if fault and fault.needs_notice else []
    spoke = outcomes.spoke or any(isinstance(event, Text) and event.text.strip() for event in events)
    # In a summary, a notice would stay for good as the model's own words.
    if in_reply and request.chat.takes_notices and not (request.chat.renders_only or request.history.asks_for_summary):
        events.append(Text("\n\n".join([*([""] if spoke else []), *map(marker, in_reply)])))

    error = None
    if fault and not (outcomes.sent_calls or any(isinstance(event, ToolCall) for event in events)):
        if _has_no_first_reply(outcomes):
            error = last.failure
        elif not (fault.original or passed_on or request.chat.takes_notices or reason == "length"):
            # No text of ours may go where a program expects its own format.
            error = ProxyError(of_fault[0], HTTPStatus.BAD_GATEWAY.value, "unusable_reply")
    return Conclusion(
        fault.remedy.ending if fault else "done", events, reason, [*last.fitted.notices, *of_fault], error
    )


def _has_no_first_reply(outcomes: Outcomes) -> bool:
    """True if the server failed on a retry, and there is only a fragment of that retry, or nothing, to deliver."""
    *earlier, last = outcomes
    if not last.failure or isinstance(last.failure, RejectedPromptError) or Outcomes(earlier).spoke:
        return False
    return last.written.spoke or not any(outcome.finished for outcome in earlier)


def _final(outcomes: Outcomes, passed_on: Fault | None) -> Outcome:
    """Find the generation whose end is the reply's: the one that we fall back on, or the first with the last fault."""
    last = outcomes[-1]
    if not last.fault:
        return last
    if passed_on:
        return next(outcome for outcome in outcomes if passed_on in outcome.written.held)
    return next(outcome for outcome in outcomes if outcome.fault is last.fault)


def _finish_reason(final: Outcome, fault: Fault | None) -> str | None:
    if fault and fault.remedy.is_cut_off:
        return "length"
    if final.finished:
        return final.finished.reason
    # With "length", some clients ask a looping model to go on. Without a notice, it is the only sign.
    return "length" if fault and fault.kind == "loop" and not final.fitted.chat.takes_notices else "stop"


def _owed(held: list[Call | Fault], outcomes: Outcomes) -> list[Event]:
    """Turn what was held back into events: the good calls, and the originals of faults that nothing replaced."""
    events: list[Event] = []
    calls = len(outcomes.sent_calls)
    for one in held:
        match one.original if isinstance(one, Fault) else ToolCall(one):
            case Text() as text if text.text:
                events.append(text)
            case ToolCall(call) if not (calls and outcomes[0].fitted.chat.one_call):
                events.append(ToolCall(numbered(call, calls)))
                calls += 1
    return events


def _in_order(outcomes: Outcomes) -> list[Call | Fault]:
    """Merge what each generation held back. A later call takes the place of the fault that it mends."""
    places: list[Call | Fault] = []
    for number, outcome in enumerate(outcomes):
        earlier = Outcomes(outcomes[:number])
        standing = [*outcomes.sent_calls, *(one for one in places if not isinstance(one, Fault))]
        faults = [one for one in places if isinstance(one, Fault)]
        for held in outcome.written.held:
            if not earlier.counted_faults:
                places.append(held)
            elif isinstance(held, Fault):
                is_muted = earlier.text_is_complete and isinstance(held.original, Text)
                if not is_muted and not any(fault.original for fault in faults):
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
    if isinstance(fault.original, ToolCall):
        return _likeness(call, fault.original.call)
    return int(fault.tool == tool_name(call))


def _likeness(call: Call, other: Call) -> int:
    """One for the same tool, and then one for each equal argument."""
    if tool_name(call) != tool_name(other):
        return 0
    return 1 + sum(item in call_arguments(other).items() for item in call_arguments(call).items())
