"""Runs one generation: passes on what the client may see, stops it if it runs away, and names its fault."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from versus_proxy.chat import Chat, Json, ProxyError, Tool, to_json, tool_name
from versus_proxy.chat.events import Event, Finished, Said, ToolCall, envelope, joined
from versus_proxy.chat.threads import in_thread_if_large
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.refusal import window_lever
from versus_proxy.settings import Policy
from versus_proxy.turn.faults import NOTHING_MORE, Fault, FaultKind
from versus_proxy.turn.judge import tool_choices
from versus_proxy.turn.mender import Mender
from versus_proxy.turn.outcome import Outcome, Outcomes, Written
from versus_proxy.turn.runaways import LoopWatch, ThoughtWatch
from versus_proxy.turn.swallowed import wants_raw_tokens
from versus_proxy.upstream.failures import PromptTooLongError, UnreadableCallError
from versus_proxy.upstream.model import uses_jinja
from versus_proxy.upstream.protocol import Generation, Upstream
from versus_proxy.upstream.stops import stopped_at, stops_of

# A reply that ends in a parser's error comes with no count. By ours, this share of its limit is the whole of it.
NEARLY_ALL = 0.9
# The tags of an empty thought, and the token that ends a reply.
TOKENS_OF_A_SILENCE = 6
# llama-server may stop this many tokens before the end of its slot.
KEPT_FREE = 4


def mends_replies(chat: Chat, policy: Policy) -> bool:
    return policy.mends and chat.route == "chat" and not chat.renders_only


class Attempt:
    """Iterate over `run`, and then take the `outcome`."""

    def __init__(self, fitted: Fitted, policy: Policy, earlier: Outcomes) -> None:
        self._fitted = fitted
        self._chat = fitted.request.chat
        self._policy = policy
        self._earlier = earlier
        self._mends = mends_replies(self._chat, policy)
        self._mender = Mender(fitted, policy, earlier, mends=self._mends)
        self._loops = LoopWatch(self._chat, is_on=policy.stop_loops and not fitted.observed)
        self._thought = ThoughtWatch(fitted, policy, earlier.stopped_thoughts)
        self._chunks = 0
        self._finished: Finished | None = None
        self._last_events: list[Event] = []
        self._fault: Fault | None = None
        self._failure: ProxyError | None = None
        self._broke_off = False

    def outcome(self) -> Outcome:
        """Describe the generation as far as it has come."""
        return Outcome(
            fitted=self._fitted,
            written=self._mender.written(),
            chunks=self._chunks,
            reply_tokens=self._reply_tokens(),
            thought_tokens=self._thought.tokens,
            finished=self._finished,
            last_events=self._last_events,
            fault=self._fault,
            failure=self._failure,
            broke_off=self._broke_off,
        )

    async def run(self, upstream: Upstream) -> AsyncGenerator[list[Event]]:
        """Yield each chunk's events, which may be none. The last chunk stays in the outcome."""
        stopped_for: FaultKind | None = None
        parser_error: UnreadableCallError | None = None
        try:
            async with aclosing(self._reply(upstream)) as reply:
                async for events in reply:
                    said = joined(events)
                    yield await self._take(events, said)
                    if stopped_for := self._runaway(said):
                        break
            if not (self._finished or stopped_for):
                stopped_for = self._ended_by_ollama()
        except UnreadableCallError as error:
            parser_error = error
            is_at_the_wall = self._was_cut_off(error) and self._fitted.capped and self._chat.takes_notices
            if not (self._mends or is_at_the_wall):
                self._note_failure(error)
                return
        except ProxyError as error:
            self._note_failure(error)
            return

        cut_off = self._was_cut_off(parser_error)
        finish = partial(self._mender.finish, self._finished, parser_error, cut_off=cut_off)
        if late := await in_thread_if_large(finish, self._chat.sent_bytes):
            yield self._last_events
            self._last_events = []
            yield late
        written = self._mender.written()
        diagnose = partial(self._diagnose, written, stopped_for, cut_off, parser_error)
        self._fault = await in_thread_if_large(diagnose, self._chat.sent_bytes)
        self._broke_off = self._loops.in_answer if stopped_for else cut_off and self._was_cut_in_prose(written)

    def _reply(self, upstream: Upstream) -> AsyncGenerator[list[Event]]:
        """Start the generation. MLX ignores stop sequences, so there it is we who end it at one."""
        generation = self._generation()
        stops = stops_of(generation.chat, generation.model) if generation.model.mlx and generation.is_guarded else []
        reply = upstream.generate(generation)
        if not stops:
            return reply
        return stopped_at(stops, reply, lambda: Finished("stop", chunk=envelope(self._chat.model) | {"done": True}))

    def _generation(self) -> Generation:
        fitted, chat = self._fitted, self._fitted.chat
        if fitted.capped and not fitted.model.speaks_openai:
            # A reply that ran past the window would have Ollama drop the start of the prompt.
            chat = chat.with_options(num_predict=fitted.room)
        if self._mends and chat.tools and not chat.structured:
            is_correction = bool(self._earlier.counted_faults)
            if wants_raw_tokens(fitted.model, asking_again=is_correction):
                chat = chat.with_fields(logprobs=True)
            if is_correction and chat.tool_choice == "required" and not self._earlier.sent_calls:
                chat = _with_call_forced(chat, fitted)
        return Generation(
            chat,
            fitted.model,
            fitted.window,
            fitted.sizer.counter,
            is_guarded=not fitted.observed,
            may_be_trimmed_later=not self._earlier and self._policy.on_overflow == "trim",
            original=fitted.request.original,
        )

    async def _take(self, events: list[Event], said: Said) -> list[Event]:
        self._chunks += 1
        # Judging a call can take a pass over the whole history.
        work = self._chat.sent_bytes if said.calls else 0
        passed = await in_thread_if_large(partial(self._mender.feed, events, said), work)
        if not said.finished:
            return passed
        self._finished, self._last_events = said.finished, passed
        return []

    def _runaway(self, said: Said) -> FaultKind | None:
        if said.finished:
            return None
        is_loop = self._loops.feed(said)
        if said.thinking and self._thought.feed(said.thinking) and not is_loop and self._has_only_thought():
            return "long_thought"
        return "loop" if is_loop else None

    def _ended_by_ollama(self) -> FaultKind:
        """Ollama ends a reply without a word when one token keeps coming. Any other such end is an error."""
        if not self._loops.ends_in_one_token:
            raise ProxyError("Ollama ended the reply without finishing it", HTTPStatus.BAD_GATEWAY.value)
        return "loop"

    def _has_only_thought(self) -> bool:
        written = self._mender.written()
        return not (written.text.strip() or written.were_sound or self._earlier.sent_calls)

    def _note_failure(self, error: ProxyError) -> None:
        """Raise `error`, unless there is an earlier reply to deliver or the prompt can be fitted again."""
        if self._earlier.faults:
            self._fault = self._earlier.faults[-1]
        elif not isinstance(error, PromptTooLongError) or self._chunks or self._fitted.observed:
            raise error
        self._failure = error

    def _reply_tokens(self) -> int:
        end = self._finished
        if end and (end.reply_tokens or not end.stop_sequence):
            return end.reply_tokens or 0
        return max(self._chunks, self._mender.raw_tokens, self._thought.tokens)

    def _was_cut_off(self, parser_error: UnreadableCallError | None) -> bool:
        if self._finished:
            return self._finished.reason == "length"
        if not (parser_error and parser_error.unfinished):
            return False
        # The error quotes the call, if the parser is one that fails on a reply's end.
        written = self._mender.written()
        text = written.thinking + written.text + parser_error.message
        tokens = self._mender.raw_tokens or max(self._chunks, self._fitted.sizer.costs.text(text))
        return tokens >= NEARLY_ALL * self._fitted.longest_reply

    def _met_the_wall(self) -> bool:
        """True if it was the window that cut the reply off. llama-server also has a limit that it doesn't tell."""
        fitted, end = self._fitted, self._finished
        if not (fitted.model.speaks_openai and end and end.prompt_tokens):
            return fitted.capped
        return fitted.capped and end.prompt_tokens + self._reply_tokens() >= fitted.window.tokens - KEPT_FREE

    def _was_cut_in_prose(self, written: Written) -> bool:
        if not self._finished or written.faults or not (written.spoke or self._earlier.spoke):
            return False
        return not self._chat.tools or self._mender.was_cut_in_prose(self._finished)

    def _diagnose(
        self, written: Written, stopped_for: FaultKind | None, cut_off: bool, parser_error: UnreadableCallError | None
    ) -> Fault | None:
        """Pick the one fault that decides what happens next."""
        faults, counted_faults = written.faults, self._earlier.counted_faults
        made_a_call = written.good_calls or any(isinstance(fault.original, ToolCall) for fault in faults)
        was_only_asked = counted_faults and counted_faults[-1].remedy.if_it_stays == "first reply"
        if was_only_asked and not made_a_call and stopped_for != "long_thought":
            return counted_faults[-1]
        if stopped_for == "long_thought":
            return Fault("long_thought", thought=written.thinking)
        if stopped_for:
            can_close = self._mends and self._thought.can_be_stopped and self._has_only_thought()
            return Fault("loop", thought=self._loops.without_loop(written.thinking) if can_close else "")
        cut_call = faults[-1] if cut_off and faults and faults[-1].kind in ("unreadable_call", "unclear_call") else None
        if cut_off and self._met_the_wall() and (cut_call or not faults):
            return replace(cut_call or Fault("wall"), kind="wall", reason=self._wall_figures(parser_error))
        if cut_call:
            return replace(cut_call, kind="cut_call")
        if faults:
            return next((fault for fault in faults if not fault.original), faults[0])
        return None if written.good_calls or self._earlier.sent_calls else self._what_is_lacking(written, cut_off)

    def _what_is_lacking(self, written: Written, cut_off: bool) -> Fault | None:
        """Judge a reply that has no call."""
        if self._earlier.faults and not self._mender.has_new_text:
            return self._earlier.faults[-1]
        if cut_off or not (self._mends and self._chat.tools):
            return None
        if self._chat.tool_choice == "required":
            spoke = written.spoke or self._earlier.spoke
            return Fault("no_call", detail=tool_choices(self._chat), original=NOTHING_MORE if spoke else None)
        if not self._mender.has_new_text:
            return None if self._may_be_silent(written) else Fault("empty_reply", original=NOTHING_MORE)
        is_prose = not self._chat.structured and not self._fitted.request.history.asks_for_summary
        return Fault("announced_call", original=NOTHING_MORE) if is_prose and self._mender.ends_on_a_colon() else None

    def _may_be_silent(self, written: Written) -> bool:
        # A client that ends the history with the start of the reply may find that there is nothing to add.
        if self._chat.messages[-1].get("role") == "assistant":
            return True
        if written.thinking.strip() or self._reply_tokens() > TOKENS_OF_A_SILENCE:
            return False
        latest = self._fitted.request.history.steps[-1]
        return bool(latest.actions) and not latest.user_speaks

    def _wall_figures(self, parser_error: UnreadableCallError | None) -> str:
        fitted = self._fitted
        counted = self._finished.prompt_tokens if self._finished else None
        prompt = counted or fitted.size.tokens
        took = "took" if counted or fitted.size.label == "exact" else "took about"
        figures = f"The prompt {took} {prompt:,} of {fitted.window.tokens:,} tokens and the reply had {fitted.room:,}"
        unused = fitted.window.tokens - prompt - fitted.room
        if unused > 0:
            figures += f"; {unused:,} were kept as a margin on the prompt's size"
        what = "Ollama could not parse its end" if parser_error else "It stopped there"
        return (
            f"{figures}. {what}, so a tool call may have been cut off and not run. "
            f"Ask for smaller steps, compact the conversation, or raise --reserve or {window_lever(fitted.window)}"
        )


def _with_call_forced(chat: Chat, fitted: Fitted) -> Chat:
    """Have the reply be a call as JSON text, which is then found like any other call in text."""
    model = fitted.model
    # With Jinja, llama-server has a grammar of its own for the tools.
    if uses_jinja(model) or model.speaks_openai:
        return chat
    # The prompt may show the tools abridged.
    tools = [
        tool for tool in fitted.request.chat.tools if tool_name(tool) in chat.chosen_tools or not chat.chosen_tools
    ]
    chat = chat.with_fields(format={"anyOf": [_call_schema(tool) for tool in tools]})
    # Ollama applies a format only once the thinking is over, which a model may never reach.
    if model.can("thinking") and model.features.formats_without_thinking:
        return chat.with_fields(think=False)
    return chat


def _call_schema(tool: Tool) -> Json:
    arguments = tool["function"].get("parameters")
    # A reference would point nowhere from inside this schema.
    if not arguments or b'"$ref"' in to_json(arguments):
        arguments = {"type": "object"}
    properties = {"name": {"const": tool_name(tool)}, "arguments": arguments}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
