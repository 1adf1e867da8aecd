"""Mends one generation's reply while it streams, as far as that is certain, and holds back what it can't mend."""

import re
from dataclasses import replace

from versus_proxy.chat import Call, tool_name
from versus_proxy.chat.events import Event, Finished, Logprobs, Said, Text, Thinking, ToolCall
from versus_proxy.chat.repairs import MendKind, Repair
from versus_proxy.guard.decisions import Fitted
from versus_proxy.settings import Policy
from versus_proxy.turn.echo import EchoFilter
from versus_proxy.turn.faults import NOTHING_MORE, Fault
from versus_proxy.turn.finder import COLONS, CallFinder
from versus_proxy.turn.judge import Accepted, CallJudge, as_call
from versus_proxy.turn.notations import Reading, own_opener, read_calls
from versus_proxy.turn.outcome import Outcomes, Written, is_among, numbered
from versus_proxy.turn.swallowed import Swallowed, is_a_mention, wants_raw_tokens
from versus_proxy.upstream.failures import UnreadableCallError

# Half a character reaches us as this, so a call that holds it may not be what the model wrote.
MANGLED = "\ufffd"

_BARE_CALL_TAGS = re.compile(r"(?:\s|</?tool_call>|<\|tool_call>|<tool_call\|>|\[TOOL_CALLS\])++")
_BEGUN_CLOSER = re.compile(r"<(?:/\w*)?\Z")


class _Gate:
    """Lets through what the client doesn't have from an earlier generation, and notes all that was written.

    From the first fault on, good calls wait too, since the call that replaces a bad one should run first.
    """

    def __init__(self, earlier: Outcomes, *, one_call: bool) -> None:
        self.has_new_text = False
        self._earlier = earlier
        self._one_call = one_call
        self._is_muted = earlier.text_is_complete
        # Clients expect thinking before the answer, not in the middle of it.
        self._hides_thinking = earlier.spoke or bool(earlier.sent_calls)
        self._text_echo = EchoFilter([outcome.written.text for outcome in earlier])
        self._thinking_echo = EchoFilter([outcome.written.thinking for outcome in earlier])
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._sent: list[Call] = []
        self._held: list[Call | Fault] = []
        self._were_sound: list[bool] = []
        self._repairs: list[Repair] = []

    def written(self) -> Written:
        text = "".join(self._text)
        return Written(
            text=text,
            thinking="".join(self._thinking),
            spoke=bool(text.strip()) and not self._is_muted,
            sent_calls=tuple(self._sent),
            held=tuple(self._held),
            were_sound=tuple(self._were_sound),
            repairs=tuple(self._repairs),
        )

    def text(self, event: Text) -> list[Event]:
        self._text.append(event.text)
        return self._new_text(Text(self._text_echo.feed(event.text), event.chunk))

    def end_text(self) -> list[Event]:
        return self._new_text(Text(self._text_echo.flush()))

    def thinking(self, event: Thinking) -> list[Event]:
        self._thinking.append(event.text)
        new = "" if self._hides_thinking else self._thinking_echo.feed(event.text)
        return [Thinking(new, event.chunk)] if new else []

    def call(self, verdict: Accepted | Fault) -> list[Call]:
        """Return the call if it may be sent now."""
        if self._has_its_one_call():
            self.note(Repair("extra_call"))
        elif isinstance(verdict, Fault):
            self.fail(verdict)
        else:
            self._were_sound.append(not verdict.repairs)
            self._repairs += verdict.repairs
            if not self._held and not self._earlier.counted_faults:
                self._sent.append(numbered(verdict.call, len(self._earlier.sent_calls) + len(self._sent)))
                return self._sent[-1:]
            self._held.append(verdict.call)
        return []

    def fail(self, fault: Fault) -> None:
        if not self._has_its_one_call():
            self._held.append(fault)
            self._were_sound.append(False)

    def note(self, repair: Repair) -> None:
        self._repairs.append(repair)

    def _has_its_one_call(self) -> bool:
        return self._one_call and bool(self._sent or self._earlier.sent_calls)

    def _new_text(self, event: Text) -> list[Event]:
        if self._is_muted or not event.text:
            return []
        self.has_new_text = self.has_new_text or bool(event.text.strip())
        return [event]


class Mender:
    """Takes a generation's events, and returns those that the client may see now."""

    def __init__(self, fitted: Fitted, policy: Policy, earlier: Outcomes, *, mends: bool) -> None:
        chat = fitted.request.chat
        self._fitted = fitted
        self._earlier = earlier
        self._mends = mends
        self._finds_calls = mends and bool(chat.tools) and not chat.structured
        self._judge = CallJudge(fitted, policy, earlier.faults)
        self._gate = _Gate(earlier, one_call=chat.one_call)
        self._swallowed = Swallowed()
        self._in_text = CallFinder(self._judge.is_offered, own_opener(fitted.model))
        self._in_thinking = CallFinder(self._judge.is_offered, own_opener(fitted.model))

    def written(self) -> Written:
        return self._gate.written()

    @property
    def has_new_text(self) -> bool:
        """True if the client got text that it didn't have from an earlier generation."""
        return self._gate.has_new_text

    @property
    def raw_tokens(self) -> int:
        return self._swallowed.tokens

    def feed(self, events: list[Event], said: Said) -> list[Event]:
        if self._mends:
            self._swallowed.note(events, said)
        passed: list[Event] = []
        for event in events:
            match event:
                case Logprobs() if self._fitted.request.chat.body.get("logprobs"):
                    passed.append(event)
                case Thinking():
                    passed += self._thinking(event)
                case Text():
                    passed += self._text(event)
                case ToolCall():
                    passed += self._parsed_call(event, said)
        return passed

    def finish(self, finished: Finished | None, error: UnreadableCallError | None, *, cut_off: bool) -> list[Event]:
        """Return what was held back or swallowed by the parser. A loop has neither `finished` nor `error`."""
        events = self._settle_text()
        if self._mends and (finished or error):
            events += self._recover(finished, error, cut_off)
        written = self.written()
        if finished and not (written.were_sound or written.text.strip()):
            events += self._call_in_thinking()
        return self._release_thinking() + events + self._gate.end_text()

    def was_cut_in_prose(self, finished: Finished) -> bool:
        """True if the limit cut prose rather than a tool call."""
        is_mid_text = self._in_text.prose.is_mid_sentence() or self._in_text.prose.in_code()
        return is_mid_text and not self._swallowed.hides_tokens(finished, self._seen_tokens())

    def ends_on_a_colon(self) -> bool:
        return self.written().text.rstrip().endswith(COLONS) and not self._in_text.prose.in_code()

    def _thinking(self, event: Thinking) -> list[Event]:
        text = self._in_thinking.feed(event.text) if self._finds_calls else event.text
        return self._gate.thinking(Thinking(text, event.chunk))

    def _text(self, event: Text) -> list[Event]:
        if not event.text:
            return [event]
        if not self._finds_calls:
            return self._gate.text(event)
        thinking = self._release_thinking() if event.text.strip() else []
        return thinking + self._gate.text(Text(self._in_text.feed(event.text), event.chunk))

    def _release_thinking(self) -> list[Event]:
        held = self._in_thinking.flush()
        return self._gate.thinking(Thinking(held)) if held else []

    def _parsed_call(self, event: ToolCall, said: Said) -> list[Event]:
        events = self._release_thinking() + self._settle_text(event.call)
        if self._mends and event.call is said.calls[-1] and self._was_cut_short(said):
            self._gate.fail(Fault("unreadable_call", self._judge.offered_name(tool_name(event.call))))
            return events
        return events + [ToolCall(call, event.chunk) for call in self._gate.call(self._judge.judge(event.call))]

    def _was_cut_short(self, said: Said) -> bool:
        """Some parsers make a call of whatever they hold when the reply ends."""
        if self._swallowed.closed_a_string():
            return True
        if not said.finished:
            return False
        if said.finished.reason == "length":
            return not self._swallowed.shows_a_whole_call()
        # Gemma 4's parser passes a finished call on at once, so one that comes only now lacked its closing tag.
        # It may still be whole, which the raw tokens of a second generation can show.
        model = self._fitted.model
        is_in_doubt = model.parser.startswith("gemma4") and not self._swallowed.known
        return is_in_doubt and wants_raw_tokens(model, asking_again=True)

    def _settle_text(self, *following: Call) -> list[Event]:
        """Decide whether the text that the finder holds is calls or prose."""
        reading = self._in_text.calls()
        if reading and not self._may_stand_beside(reading, [*self.written().good_calls, *following]):
            reading = None
        is_sure = self._in_text.is_sure
        held = self._in_text.flush()
        if not reading:
            return self._gate.text(Text(held))
        if is_sure:
            return self._rescue(reading, "call_from_text", Text(held))
        name = reading.calls[0].name if reading.calls else reading.broken or ""
        self._gate.fail(Fault("unclear_call", self._judge.offered_name(name), original=Text(held)))
        return []

    def _may_stand_beside(self, reading: Reading, parsed: list[Call]) -> bool:
        """Beside calls that the server found, text is not the whole reply, and may only describe one of them."""
        if not parsed:
            return True
        written = [as_call(one) for one in reading.calls]
        return self._in_text.is_in_own_notation and not any(is_among(call, parsed) for call in written)

    def _call_in_thinking(self) -> list[Event]:
        reading = self._in_thinking.calls()
        if not reading or not self._in_thinking.is_sure:
            return []
        self._in_thinking.flush()
        return self._rescue(reading, "call_from_thinking")

    def _rescue(self, reading: Reading, kind: MendKind, as_text: Text | None = None) -> list[Event]:
        """Make real calls of written ones. `as_text` is what the server alone would have delivered of them."""
        verdicts = [self._judge.judge_written(written, kind) for written in reading.calls]
        if reading.broken is not None:
            verdicts.append(Fault("unreadable_call", self._judge.offered_name(reading.broken), original=as_text))
        if any(isinstance(verdict, Accepted) for verdict in verdicts):
            as_text = None
        calls: list[Call] = []
        for verdict in verdicts:
            if isinstance(verdict, Fault) and verdict.original:
                verdict = replace(verdict, original=as_text)
                as_text = as_text and NOTHING_MORE
            calls += self._gate.call(verdict)
        return [ToolCall(call) for call in calls]

    def _recover(self, finished: Finished | None, error: UnreadableCallError | None, cut_off: bool) -> list[Event]:
        """Look in the raw tokens for what the server's parser swallowed or failed on."""
        raw = self._swallowed.call_text() if self._finds_calls else ""
        if not raw:
            if error or (finished and not cut_off and self._seems_to_lack_a_call(finished)):
                self._gate.fail(Fault("unreadable_call"))
            return []
        # Some parsers pass on the space before the tag, and others keep it.
        as_text = Text(raw.lstrip() if self.written().text[-1:].isspace() else raw)
        if not error and MANGLED not in raw and is_a_mention(raw, self._in_text.prose, self._judge.is_offered):
            self._gate.note(Repair("text_from_parser"))
            return self._gate.text(as_text)
        if error and "XML" in error.message and not cut_off:
            # That parser fails on reading the closing tag, and the chunk that held the tag is lost with it.
            raw = _BEGUN_CLOSER.sub("", raw) + "</tool_call>"
        if _BARE_CALL_TAGS.fullmatch(raw) and self.written().were_sound and not (error or cut_off):
            # Bare tags after a call hold no second one. Small models close a call with its opening tag.
            return []
        reading = read_calls(raw)
        is_whole = MANGLED not in raw and (reading.broken is not None or not reading.rest)
        if reading.calls and is_whole and self._in_text.is_foreign_after_prose(raw):
            self._gate.fail(Fault("unclear_call", self._judge.offered_name(reading.calls[0].name), original=as_text))
            return []
        if reading.calls and is_whole:
            return self._rescue(reading, "call_from_parser")
        # Where the client's own limit ended a reply that has text, "length" says enough.
        spoke = self._earlier.spoke or self.written().spoke
        if error or not (cut_off and spoke and not self._fitted.capped):
            self._gate.fail(Fault("unreadable_call", self._judge.offered_name(reading.broken or "")))
        return []

    def _seems_to_lack_a_call(self, finished: Finished) -> bool:
        if not self._finds_calls or self._swallowed.known or self.written().were_sound:
            return False
        return self._swallowed.ends_in_silence(finished) and self._swallowed.hides_tokens(finished, self._seen_tokens())

    def _seen_tokens(self) -> int:
        count, written = self._fitted.sizer.costs.text, self.written()
        return count(written.text) + count(written.thinking)
