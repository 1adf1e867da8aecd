"""What came of each generation of a turn. An outcome never changes, and later steps only read it."""

from dataclasses import dataclass

from versus_proxy.chat import Call, ProxyError, call_arguments, tool_name
from versus_proxy.chat.events import Event, Finished, Text
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.decisions import Fitted
from versus_proxy.turn.faults import Fault


@dataclass(frozen=True, slots=True)
class Written:
    """What the model wrote in one generation, and how much of it the client has."""

    text: str
    thinking: str
    # The client was given this text, or had it from an earlier generation.
    spoke: bool
    sent_calls: tuple[Call, ...]
    # The faults, and the good calls that wait for the end of the turn, in the order in which they were written.
    held: tuple[Call | Fault, ...]
    # For each call: whether it was of use just as it was written.
    were_sound: tuple[bool, ...]
    repairs: tuple[Repair, ...]

    @property
    def faults(self) -> list[Fault]:
        return [one for one in self.held if isinstance(one, Fault)]

    @property
    def good_calls(self) -> list[Call]:
        return [*self.sent_calls, *(one for one in self.held if not isinstance(one, Fault))]


@dataclass(frozen=True, slots=True)
class Outcome:
    """One generation's prompt, reply and end."""

    fitted: Fitted
    written: Written
    chunks: int
    # By the server's count, or by ours if it didn't finish.
    reply_tokens: int
    thought_tokens: int
    # The server's own end, and the events that came in one chunk with it. Neither has been sent yet.
    finished: Finished | None
    last_events: list[Event]
    # The fault to act on. A failed retry keeps the earlier one.
    fault: Fault | None
    # The server rejected the prompt as too long, or failed when it was asked again.
    failure: ProxyError | None
    # It ended in mid-answer, and a second start can't be joined to that.
    broke_off: bool

    @property
    def faults(self) -> list[Fault]:
        """Return each call's fault, or else the generation's."""
        if not self.fault:
            return []
        return self.written.faults if self.fault in self.written.faults else [self.fault]

    @property
    def was_rejected(self) -> bool:
        """True if the prompt was too long, so that nothing was generated."""
        return self.failure is not None and self.fault is None


class Outcomes(tuple[Outcome, ...]):
    """The generations of a turn so far, oldest first."""

    @property
    def faults(self) -> list[Fault]:
        return [outcome.fault for outcome in self if outcome.fault]

    @property
    def counted_faults(self) -> list[Fault]:
        """The faults that count towards `MOST_RETRIES`: all but those that were answered by ending a thought."""
        return [fault for fault in self.faults if not fault.thought]

    @property
    def stopped_thoughts(self) -> int:
        return len(self.faults) - len(self.counted_faults)

    @property
    def spoke(self) -> bool:
        return any(outcome.written.spoke for outcome in self)

    @property
    def sent_calls(self) -> list[Call]:
        return [call for outcome in self for call in outcome.written.sent_calls]

    @property
    def longest_thought(self) -> str:
        return max((outcome.written.thinking for outcome in self), key=len, default="")

    @property
    def text_is_complete(self) -> bool:
        """True if a further generation can only add calls, since the reply's text is written already."""
        return any(
            self.spoke if fault.kind == "wall" else isinstance(fault.original, Text)
            for fault in self.faults
            if fault.kind != "empty_reply"
        )


def numbered(call: Call, index: int) -> Call:
    """Give a call its place in the whole reply. Ollama counts within one generation."""
    if call["function"].get("index", index) == index:
        return call
    return {**call, "function": {**call["function"], "index": index}}


def is_among(call: Call, others: list[Call]) -> bool:
    return any((tool_name(call), call_arguments(call)) == (tool_name(one), call_arguments(one)) for one in others)
