"""One generation, and what came of it."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.events import Event, Finished, Text, ToolCall, joined
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.mending import mends
from versus_proxy.history.steps import read_steps
from versus_proxy.history.summaries import asks_for_summary
from versus_proxy.settings import Policy
from versus_proxy.turn.faults import NOTHING_MORE, Fault
from versus_proxy.turn.follow_ups.forcing import with_call_forced
from versus_proxy.turn.judge import CallJudge
from versus_proxy.turn.loops import LoopWatch
from versus_proxy.turn.swallowed import wants_raw_tokens
from versus_proxy.turn.watch.gate import CallGate
from versus_proxy.turn.watch.mender import Mender
from versus_proxy.turn.watch.shown import Shown
from versus_proxy.turn.watch.thought import ThoughtWatch
from versus_proxy.upstream.failures import PromptTooLongError, UnreadableCallError, UpstreamError
from versus_proxy.upstream.protocol import Generation

# A reply that ends in a parser's error comes with no count. By ours, this share of its limit is the whole of it.
NEARLY_ALL = 0.9
# The tags of an empty thought, and the token that ends a reply.
TOKENS_OF_A_SILENCE = 6
# The model is only asked whether it meant a call. Unless it makes one, its first reply stands.
QUESTIONS = ("unclear_call", "announced_call")


class Attempt:
    """Watches one generation: passes on what the client may see of it, keeps its end back, and notes how it went."""

    def __init__(self, fitted: Fitted, policy: Policy, shown: Shown, earlier: Sequence[Fault] = ()) -> None:
        self.fitted = fitted
        # The faults of the generations before this one.
        self.earlier = earlier
        # Those of them for which the model was corrected.
        self.corrected = [fault for fault in earlier if not fault.thought]
        self.chunks = 0
        # The one that counts most: an earlier generation's, if this one did nothing about it.
        self.fault: Fault | None = None
        # Ollama's own end, and the events that came in one chunk with it.
        self.finished: Finished | None = None
        self.closing: list[Event] = []
        self.too_long: PromptTooLongError | None = None
        self.parser_error: UnreadableCallError | None = None
        # Ollama failed when it was asked again.
        self.failure: ProxyError | None = None
        # It ended in mid-answer, and a second start can't be joined to that.
        self.broke_off = False
        self.said_more = False

        chat = fitted.asked
        self.mends = mends(policy) and chat.route == "chat" and not chat.renders_only
        self._shown = shown
        self._judge = CallJudge(fitted, policy, earlier)
        self.gate = CallGate(shown, one_call=chat.one_call, is_retry=bool(self.corrected))
        self._mender = Mender(fitted, self._judge, self.gate, shown, mends=self.mends)
        self._loops = LoopWatch(chat) if policy.stop_loops and not fitted.observed else None
        self._looped = False
        self.thought = ThoughtWatch(fitted, policy, earlier)
        self._thought_too_long = False
        self.calls_only = any(_completes_the_text(fault, shown) for fault in earlier)
        shown.begin_generation(calls_only=self.calls_only)

    @property
    def faults(self) -> list[Fault]:
        """Those of its calls, unless the whole generation went wrong."""
        if not self.fault:
            return []
        return self.gate.faults if self.fault in self.gate.faults else [self.fault]

    @property
    def repairs(self) -> list[Repair]:
        reported = [fault for fault in self.faults if self.mends or fault.kind in ("blocked_call", "long_thought")]
        return [*self.gate.repairs, *(Repair(fault.kind, fault.tool) for fault in reported)]

    @property
    def reply_tokens(self) -> int:
        """Ollama's count, or ours for a reply that it didn't finish."""
        if self.finished:
            return self.finished.reply_tokens or 0
        return max(self.chunks, self._mender.swallowed.tokens, self.thought.tokens)

    def request(self) -> Generation:
        generation = self.fitted.outgoing()
        return replace(generation, chat=self._with_our_demands(generation.chat))

    def _with_our_demands(self, chat: Chat) -> Chat:
        if not (self.mends and chat.tools) or chat.structured:
            return chat
        if wants_raw_tokens(self.fitted.model, asking_again=bool(self.corrected)):
            chat = chat.with_fields(logprobs=True)
        owes_a_call = chat.tool_choice == "required" and not self._shown.calls
        if owes_a_call and self.corrected:
            chat = with_call_forced(chat, self.fitted)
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
                if self._looped or self._thought_too_long:
                    break
        except UnreadableCallError as error:
            self.parser_error = error
            if not (self.mends or self._can_tell_of_the_wall()):
                raise
        except UpstreamError as error:
            self._note_failure(error)
            return
        if not (self.finished or self.parser_error or self._looped or self._thought_too_long):
            if not (self._loops and self._loops.ends_in_one_token):
                self._note_failure(_unfinished())
                return
            self._looped = True

        cut_off = self._was_cut_off()
        if late := self._mender.finish(self.finished, self.parser_error, cut_off=cut_off):
            yield self.closing
            self.closing = []
            yield late
        self.said_more = self._shown.has_new_text
        self.fault = self._diagnose(cut_off)
        self.broke_off = self._broke_off(cut_off)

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
        if said.thinking and self.thought.feed(said.thinking):
            self._thought_too_long = self._has_only_thought()
        return passed

    def _has_only_thought(self) -> bool:
        return not (self._shown.latest_text.strip() or self.gate.were_sound or self._shown.calls)

    def _note_failure(self, error: ProxyError) -> None:
        """Raises `error` unless the turn may have something better to do than to pass it on."""
        if self.earlier:
            self.failure = error
            self.fault = self.earlier[-1]
        elif isinstance(error, PromptTooLongError) and not self.chunks:
            self.too_long = error
        else:
            raise error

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

    def _broke_off(self, cut_off: bool) -> bool:
        if self._looped and self._loops and self._loops.in_answer:
            return True
        if not (cut_off and self.finished and self._shown.spoke) or self.gate.faults:
            return False
        return not self.fitted.asked.tools or self._mender.was_cut_in_its_text(self.finished)

    def _diagnose(self, cut_off: bool) -> Fault | None:
        made_a_call = self.gate.good_calls or any(isinstance(fault.fallback, ToolCall) for fault in self.gate.faults)
        if self.corrected and self.corrected[-1].kind in QUESTIONS and not (made_a_call or self._thought_too_long):
            return self.corrected[-1]
        if self._looped and self._loops:
            is_closed = self.mends and self.thought.can_be_stopped and self._has_only_thought()
            return Fault("loop", thought=self._loops.without_loop(self._shown.latest_thinking) if is_closed else "")
        if self._thought_too_long:
            return Fault("long_thought", thought=self._shown.latest_thinking)
        faults = self.gate.faults
        if faults and cut_off and faults[-1].kind in ("unreadable_call", "unclear_call"):
            return replace(faults[-1], kind="wall" if self.fitted.capped else "cut_call")
        if faults:
            return next((fault for fault in faults if not fault.fallback), faults[0])
        if cut_off and self.fitted.capped:
            return Fault("wall")
        if self.gate.good_calls:
            return None
        return self._what_is_lacking(cut_off)

    def _what_is_lacking(self, cut_off: bool) -> Fault | None:
        if self.earlier and not self.said_more and not self._shown.calls:
            return self.earlier[-1]
        if cut_off or self._shown.calls:
            return None
        if self.fitted.asked.tool_choice == "required":
            fallback = NOTHING_MORE if self._shown.spoke else None
            return Fault("no_call", detail=self._judge.choices(), fallback=fallback)
        if self.said_more:
            return Fault("announced_call", fallback=NOTHING_MORE) if self._only_announces() else None
        return None if self._may_be_silent() else Fault("empty_reply")

    def _only_announces(self) -> bool:
        chat = self.fitted.asked
        if not (self.mends and chat.tools) or chat.structured or asks_for_summary(chat.clients_messages):
            return False
        return self._mender.ends_on_a_colon()

    def _may_be_silent(self) -> bool:
        chat = self.fitted.asked
        # A client that ends the history with the start of the reply may find that there is nothing to add.
        if not (self.mends and chat.tools) or chat.messages[-1].get("role") == "assistant":
            return True
        if self._shown.thought.strip() or self.reply_tokens > TOKENS_OF_A_SILENCE:
            return False
        latest = read_steps(chat.clients_messages)[-1]
        return bool(latest.actions) and not latest.user_speaks


def _completes_the_text(fault: Fault, shown: Shown) -> bool:
    """Whether another generation can only add calls."""
    if fault.kind == "wall":
        return shown.spoke
    return isinstance(fault.fallback, Text)


def _unfinished() -> ProxyError:
    return ProxyError("Ollama ended the reply without finishing it", 502)
