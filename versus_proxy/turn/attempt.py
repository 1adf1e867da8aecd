"""One generation, and what came of it."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Literal

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.events import Event, Finished, joined
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.history import mends
from versus_proxy.guard.upstream import PromptTooLongError, UnreadableCallError, UpstreamError
from versus_proxy.settings import Policy
from versus_proxy.turn.calls.judge import CallJudge
from versus_proxy.turn.faults import Fault
from versus_proxy.turn.follow_ups.forcing import with_call_forced
from versus_proxy.turn.watch.loops import LoopWatch
from versus_proxy.turn.watch.mender import Mender
from versus_proxy.turn.watch.shown import Shown
from versus_proxy.turn.watch.swallowed import wants_raw_tokens

Ending = Literal["done", "wall", "loop", "botched", "blocked"]

# A reply that ends in a parser's error comes with no count. By ours, this share of its limit is the whole of it.
NEARLY_ALL = 0.9


class Attempt:
    """Watches one generation: passes on what the client may see of it, keeps its end back, and notes how it went."""

    def __init__(self, fitted: Fitted, policy: Policy, shown: Shown, earlier: Sequence[Fault] = ()) -> None:
        self.fitted = fitted
        # The faults of the generations before this one.
        self.earlier = earlier
        self.chunks = 0
        self.fault: Fault | None = None
        # Ollama's own end, and the events that came in one chunk with it.
        self.finished: Finished | None = None
        self.closing: list[Event] = []
        self.too_long: PromptTooLongError | None = None
        self.parser_error: UnreadableCallError | None = None
        # Ollama refused the request, and generated nothing.
        self.was_rejected = False

        chat = fitted.asked
        self.mends = mends(policy) and chat.route == "chat" and not chat.renders_only
        self._shown = shown
        self._judge = CallJudge(fitted, policy, earlier)
        self._mender = Mender(fitted, self._judge, shown, mends=self.mends)
        self._loops = LoopWatch(chat) if policy.stop_loops and not fitted.observed else None
        self._looped = False
        shown.begin_generation()

    @property
    def repairs(self) -> list[Repair]:
        if self.fault and (self.mends or self.fault.kind == "blocked_call"):
            return [*self._mender.repairs, Repair(self.fault.kind, self.fault.tool)]
        return self._mender.repairs

    @property
    def calls_were_sound(self) -> list[bool]:
        return self._mender.calls_were_sound

    @property
    def ending(self) -> Ending:
        match self.fault:
            case None:
                return "done"
            case Fault(kind="wall"):
                return "wall"
            case Fault(kind="loop" | "repeated_call"):
                return "loop"
            case Fault(kind="blocked_call"):
                return "blocked"
        return "botched"

    @property
    def looped_in_answer(self) -> bool:
        return bool(self._loops and self._loops.in_answer)

    @property
    def reply_tokens(self) -> int:
        """Ollama's count, or ours for a reply that it didn't finish."""
        if self.finished:
            return self.finished.reply_tokens or 0
        return max(self.chunks, self._mender.swallowed.tokens)

    def request(self) -> Chat:
        chat = self.fitted.outgoing()
        if not (self.mends and chat.tools) or chat.structured:
            return chat
        if wants_raw_tokens(self.fitted.model, asking_again=bool(self.earlier)):
            chat = chat.with_fields(logprobs=True)
        owes_a_call = chat.tool_choice == "required" and not self._shown.calls
        if owes_a_call and self.earlier:
            chat = with_call_forced(chat, self.fitted.model)
        return chat

    async def watch(self, reply: AsyncGenerator[list[Event]]) -> AsyncGenerator[list[Event]]:
        reading = self._observe(reply) if self.fitted.observed else self._read(reply)
        async with aclosing(reply), aclosing(reading):
            async for events in reading:
                if events:
                    yield events

    async def _observe(self, reply: AsyncGenerator[list[Event]]) -> AsyncGenerator[list[Event]]:
        async for events in reply:
            self.chunks += 1
            if isinstance(events[-1], Finished):
                self.finished = events[-1]
                self.closing = events[:-1]
            else:
                yield events
        if not self.finished:
            raise _unfinished()

    async def _read(self, reply: AsyncGenerator[list[Event]]) -> AsyncGenerator[list[Event]]:
        try:
            async for events in reply:
                yield self._take(events)
                if self._looped:
                    break
        except UnreadableCallError as error:
            self.parser_error = error
            if not (self.mends or self._can_tell_of_the_wall()):
                raise
        except UpstreamError as error:
            self._note_rejection(error)
            return
        if not (self.finished or self.parser_error or self._looped):
            if not (self._loops and self._loops.ends_in_one_token):
                raise _unfinished()
            self._looped = True

        cut_off = self._was_cut_off()
        if late := self._mender.finish(self.finished, self.parser_error, cut_off=cut_off):
            yield self.closing
            self.closing = []
            yield late
        self.fault = self._diagnose(cut_off)

    def _take(self, events: list[Event]) -> list[Event]:
        self.chunks += 1
        said = joined(events)
        passed = self._mender.feed(events, said)
        if said.finished:
            self.finished = said.finished
            self.closing = passed
            return []
        if self._loops:
            self._looped = self._loops.feed(said)
        return passed

    def _note_rejection(self, error: UpstreamError) -> None:
        """Raises `error` unless the turn has something better to do than to pass it on."""
        if self.chunks:
            raise error
        if self.earlier:
            # Ollama won't run our correction, so the fault stands.
            self.fault = self.earlier[-1]
        elif isinstance(error, PromptTooLongError):
            self.too_long = error
        else:
            raise error
        self.was_rejected = True

    def _can_tell_of_the_wall(self) -> bool:
        return self._was_cut_off() and self.fitted.capped and self.fitted.chat.takes_notices

    def _was_cut_off(self) -> bool:
        if self.finished:
            return self.finished.reason == "length"
        if not (self.parser_error and self.parser_error.unfinished):
            return False
        # The error quotes the call, if the parser is one that fails on a reply's end.
        written = self._shown.latest_thinking + self._shown.latest_text + self.parser_error.message
        tokens = self._mender.swallowed.tokens or max(self.chunks, self.fitted.sizer.costs.text(written))
        limit = min(self.fitted.room, self.fitted.budget.reply_limit or self.fitted.room)
        return tokens >= NEARLY_ALL * limit

    def _diagnose(self, cut_off: bool) -> Fault | None:
        fault = self._mender.fault
        if self._looped:
            return Fault("loop")
        if fault and cut_off and fault.kind == "unreadable_call":
            return Fault("wall" if self.fitted.capped else "cut_call", fault.tool)
        if fault:
            return fault
        if cut_off:
            return Fault("wall") if self.fitted.capped else None
        return self._what_is_lacking()

    def _what_is_lacking(self) -> Fault | None:
        chat = self.fitted.asked
        if self._shown.calls:
            return None
        if chat.tool_choice == "required":
            return Fault("no_call", detail=self._judge.choices())
        if self._shown.has_new_text:
            return None
        if self.earlier and self.earlier[-1].kind != "wall":
            return self.earlier[-1]
        # A client that ends the history with the start of the reply may find that there is nothing to add.
        if not self.mends or chat.messages[-1].get("role") == "assistant":
            return None
        return self.earlier[-1] if self._shown.spoke else Fault("empty_reply")


def _unfinished() -> ProxyError:
    return ProxyError("Ollama ended the reply without finishing it", 502)
