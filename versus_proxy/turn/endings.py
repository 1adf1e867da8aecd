"""How a turn ends: what the client still gets, the reason, and what the user is told."""

from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import Literal

from versus_proxy.chat import ProxyError, marker
from versus_proxy.chat.events import Event, Finished, Text
from versus_proxy.guard.refusal import window_lever
from versus_proxy.history.summaries import asks_for_summary
from versus_proxy.turn.attempt import QUESTIONS, Attempt
from versus_proxy.turn.faults import Fault
from versus_proxy.turn.follow_ups.held import settle
from versus_proxy.turn.watch.shown import Shown
from versus_proxy.upstream.failures import RejectedPromptError

Ending = Literal["done", "wall", "loop", "botched", "blocked"]
_ENDINGS: dict[str, Ending] = {"wall": "wall", "loop": "loop", "blocked_call": "blocked"}


class Conclusion:
    """Made once, when no more generations will follow."""

    def __init__(self, attempts: Sequence[Attempt], shown: Shown) -> None:
        self._attempts = attempts
        self._shown = shown
        self._last = attempts[-1]
        self._owed = settle(attempts, shown)
        # The generation whose end is the reply's: the first with this fault, or the one that we fall back on.
        self._final = self._last
        if self._last.fault:
            first_with_it = next(attempt for attempt in attempts if attempt.fault is self._last.fault)
            self._final = self._owed.origin or first_with_it
        self._fault = self._standing_fault()

    @property
    def ending(self) -> Ending:
        return _ENDINGS.get(self._fault.kind, "botched") if self._fault else "done"

    @property
    def notices(self) -> list[str]:
        """For the log and the page. Not all of them go into the reply."""
        return [*self._last.fitted.notices, *self._fault_notices()]

    def last_events(self, end: Finished) -> list[list[Event]]:
        self._raise_if_unusable()
        end = replace(end, reason=self._reason())
        text = "\n\n".join(map(marker, self._notices_for_the_reply()))
        if not text and not self._owed.events:
            return [[*self._last.closing, end]]
        notice: list[Event] = [Text(f"\n\n{text}" if self._shown.spoke else text)] if text else []
        # Ollama's last chunk may hold text or a call of its own, which must come first.
        in_order: list[list[Event]] = [self._last.closing, self._owed.events, notice, [end]]
        return [events for events in in_order if events]

    def _standing_fault(self) -> Fault | None:
        fault = self._final.fault or next(iter(self._owed.passed_on), None)
        # Asked whether it meant a call, the model made none, so its reply was right as it was.
        return None if fault and fault.kind in QUESTIONS else fault

    def _raise_if_unusable(self) -> None:
        """An error is better than a reply with nothing in it that the client could use."""
        if self._shown.calls or self._owed.origin or not self._fault or self._fault.fallback:
            return
        failure = self._last.failure
        if failure and not isinstance(failure, RejectedPromptError):
            raise failure
        if self._last.fitted.chat.takes_notices or self._reason() == "length":
            return
        # No text of ours may go where a program expects its own format.
        if self._fault.kind != "empty_reply":
            raise ProxyError(self.notices[-1], HTTPStatus.BAD_GATEWAY.value, "unusable_reply")

    def _reason(self) -> str | None:
        if self._fault and self._fault.kind in ("wall", "cut_call", "long_thought"):
            return "length"
        if self._final.finished:
            return self._final.finished.reason
        # With "length", some clients ask a looping model to go on. Without a notice, it is the only sign.
        return "length" if self.ending == "loop" and not self._last.fitted.chat.takes_notices else "stop"

    def _notices_for_the_reply(self) -> list[str]:
        chat = self._last.fitted.asked
        if not chat.takes_notices or chat.renders_only:
            return []
        # Without tools, a program may be reading the reply.
        notices = list(self._last.fitted.notices) if chat.tools else []
        if self._fault and (self._fault.kind == "wall" or not self._fault.fallback):
            notices += self._fault_notices()
        # In a summary they would stay for good, as the model's own words.
        return [] if notices and asks_for_summary(chat.clients_messages) else notices

    def _fault_notices(self) -> list[str]:
        if not self._fault:
            return []
        notice = _wall_notice(self._final) if self._fault.kind == "wall" else self._fault.notice
        if self._last.earlier:
            notice += f" ({len(self._last.earlier) + 1} tries)"
        return [notice]


def _wall_notice(attempt: Attempt) -> str:
    fitted = attempt.fitted
    counted = attempt.finished.prompt_tokens if attempt.finished else None
    prompt = counted or fitted.size.tokens
    took = "took" if counted or fitted.size.label == "exact" else "took about"
    figures = f"The prompt {took} {prompt:,} of {fitted.window.tokens:,} tokens and the reply had {fitted.room:,}"
    unused = fitted.window.tokens - prompt - fitted.room
    if unused > 0:
        figures += f"; {unused:,} were kept as a margin on the prompt's size"
    what = "Ollama could not parse its end" if attempt.parser_error else "It stopped there"
    return (
        f"out of room. {figures}. {what}, so a tool call may have been cut off and not run. "
        f"Ask for smaller steps, compact the conversation, or raise --reserve or {window_lever(fitted.window)}"
    )
