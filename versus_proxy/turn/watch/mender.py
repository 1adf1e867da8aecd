"""Mends one generation's reply while it streams, as far as that is certain, and notes what it can't mend."""

import re
import secrets

from versus_proxy.chat import Call, tool_name
from versus_proxy.chat.events import Event, Finished, Logprobs, Said, Text, Thinking, ToolCall
from versus_proxy.chat.repairs import MendKind, Repair
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.upstream import UnreadableCallError
from versus_proxy.turn.calls.finder import CallFinder
from versus_proxy.turn.calls.judge import Accepted, CallJudge
from versus_proxy.turn.calls.notations import Reading, read_calls
from versus_proxy.turn.faults import Fault
from versus_proxy.turn.watch.shown import Shown
from versus_proxy.turn.watch.swallowed import Swallowed, wants_raw_tokens

ID_BYTES = 4
# Half a character reaches us as this, so a call that holds it may not be what the model wrote.
MANGLED = "\ufffd"

_BEGUN_CLOSER = re.compile(r"<(?:/\w*)?\Z")
# A tag, and then the first word after it, which opens no bracket.
_TAG_THEN_WORDS = re.compile(r"\s*+[<\[][^\s>\]]++[>\]](?!\s*+\Z)[^\w<{\[]++([\w.-]*+)(?![(\[{<])")


class Mender:
    """Takes a generation's events, and gives those that the client may see. After a fault it gives no more."""

    def __init__(self, fitted: Fitted, judge: CallJudge, shown: Shown, *, mends: bool) -> None:
        self.repairs: list[Repair] = []
        self.fault: Fault | None = None
        # For each call that the model wrote: whether it was of use just as it was.
        self.calls_were_sound: list[bool] = []
        self.swallowed = Swallowed()
        self._fitted = fitted
        self._judge = judge
        self._shown = shown
        self._mends = mends
        self._finds_calls = mends and bool(fitted.asked.tools) and not fitted.asked.structured
        self._in_text = CallFinder(lambda name: bool(judge.offered_name(name)))
        self._in_thinking = CallFinder(lambda name: bool(judge.offered_name(name)))
        self._called = False

    def feed(self, events: list[Event], said: Said) -> list[Event]:
        if self._mends:
            self.swallowed.note(events, said)
        passed: list[Event] = []
        for event in events:
            match event:
                case Logprobs() if self._fitted.asked.body.get("logprobs"):
                    passed.append(event)
                case _ if self.fault:
                    pass
                case Thinking():
                    passed += self._thinking(event)
                case Text():
                    passed += self._text(event)
                case ToolCall():
                    passed += self._parsed_call(event, said)
        return passed

    def finish(self, finished: Finished | None, error: UnreadableCallError | None, *, cut_off: bool) -> list[Event]:
        """What was held back, or swallowed by the parser. Neither `finished` nor `error` is there after a loop."""
        events = [] if self.fault else self._settle_text()
        if self._mends and not self.fault and (finished or error):
            events += self._recover(finished, error, cut_off)
        if finished and not (self.fault or self._called or self._shown.latest_text.strip()):
            events += self._call_in_thinking()
        return self._release_thinking() + events + self._shown.end_generation()

    def _thinking(self, event: Thinking) -> list[Event]:
        text = self._in_thinking.feed(event.text) if self._finds_calls else event.text
        return self._shown.thinking(Thinking(text, event.chunk))

    def _text(self, event: Text) -> list[Event]:
        if not event.text:
            return [event]
        if not self._finds_calls:
            return self._shown.text(event)
        thinking = self._release_thinking() if event.text.strip() else []
        return thinking + self._shown.text(Text(self._in_text.feed(event.text), event.chunk))

    def _release_thinking(self) -> list[Event]:
        held = self._in_thinking.flush()
        return self._shown.thinking(Thinking(held)) if held else []

    def _parsed_call(self, event: ToolCall, said: Said) -> list[Event]:
        events = self._release_thinking() + self._settle_text()
        if self._mends and event.call is said.calls[-1] and self._was_cut_short(said):
            self._fail(Fault("unreadable_call", self._judge.offered_name(tool_name(event.call))))
        elif not self.fault:
            events += [ToolCall(call, event.chunk) for call in self._admit(self._judge.judge(event.call))]
        return events

    def _was_cut_short(self, said: Said) -> bool:
        """Some parsers make a call of whatever they hold when the reply ends."""
        if self.swallowed.closed_a_string():
            return True
        if not said.finished:
            return False
        if said.finished.reason == "length":
            return not self.swallowed.shows_a_whole_call()
        # Gemma 4's passes a finished call on at once, so one that comes only now lacked its closing tag.
        # It may still be whole, which the raw tokens of a second generation can show.
        model = self._fitted.model
        is_in_doubt = model.parser.startswith("gemma4") and not self.swallowed.known
        return is_in_doubt and wants_raw_tokens(model, asking_again=True)

    def _admit(self, verdict: Accepted | Fault, *, rescued: bool = False) -> list[Call]:
        if self._has_its_one_call():
            self.repairs.append(Repair("extra_call"))
            return []
        if isinstance(verdict, Fault):
            self._fail(verdict)
            return []
        self._called = True
        self.calls_were_sound.append(not (rescued or verdict.repairs))
        if self._shown.had_earlier(verdict.call):
            return []
        self.repairs += verdict.repairs
        return [self._shown.add_call(verdict.call)]

    def _has_its_one_call(self) -> bool:
        return self._fitted.asked.one_call and bool(self._shown.calls)

    def _fail(self, fault: Fault) -> None:
        if not (self.fault or self._has_its_one_call()):
            self.fault = fault
            self.calls_were_sound.append(False)

    def _settle_text(self) -> list[Event]:
        reading = self._in_text.calls()
        held = self._in_text.flush()
        if reading:
            return self._rescue(reading, "call_from_text")
        return self._shown.text(Text(held)) if held else []

    def _call_in_thinking(self) -> list[Event]:
        reading = self._in_thinking.calls()
        if not reading:
            return []
        self._in_thinking.flush()
        return self._rescue(reading, "call_from_thinking")

    def _rescue(self, reading: Reading, kind: MendKind) -> list[Event]:
        events: list[Event] = []
        for written in reading.calls:
            call: Call = {
                "id": f"call_{secrets.token_hex(ID_BYTES)}",
                "function": {"index": 0, "name": written.name, "arguments": written.arguments},
            }
            for admitted in self._admit(self._judge.judge(call, rescued=True), rescued=True):
                events.append(ToolCall(admitted))
                self.repairs.append(Repair(kind, tool_name(admitted)))
            if self.fault:
                break
        if reading.broken is not None:
            self._fail(Fault("unreadable_call", self._judge.offered_name(reading.broken)))
        return events

    def _recover(self, finished: Finished | None, error: UnreadableCallError | None, cut_off: bool) -> list[Event]:
        raw = self.swallowed.call_text() if self._finds_calls else ""
        if not raw:
            if error or (finished and not cut_off and self._seems_to_lack_a_call(finished)):
                self._fail(Fault("unreadable_call"))
            return []
        if not error and MANGLED not in raw and self._only_mentions_a_tag(raw):
            return self._give_back(raw)
        if error and "XML" in error.message and not cut_off:
            # That parser fails on reading the closing tag, and the chunk that held the tag is lost with it.
            raw = _BEGUN_CLOSER.sub("", raw) + "</tool_call>"
        reading = read_calls(raw)
        if reading.calls and MANGLED not in raw and (reading.broken is not None or not reading.rest):
            return self._rescue(reading, "call_from_parser")
        # Where the client's own limit ended a reply that has text, "length" says enough.
        if error or not (cut_off and self._shown.spoke):
            name = reading.broken or ""
            self._fail(Fault("unreadable_call", self._judge.offered_name(name)))
        return []

    def _only_mentions_a_tag(self, raw: str) -> bool:
        """The parser has then been waiting for a call ever since."""
        prose = self._in_text.prose
        if prose.in_code():
            return True
        words = _TAG_THEN_WORDS.match(raw)
        if not words or not prose.is_mid_sentence() or self._judge.offered_name(words[1]):
            return False
        reading = read_calls(raw)
        return not reading.calls and reading.broken is None

    def _give_back(self, raw: str) -> list[Event]:
        self.repairs.append(Repair("text_from_parser"))
        # Some parsers pass on the space before the tag, and others keep it.
        if self._shown.latest_text[-1:].isspace():
            raw = raw.lstrip()
        return self._shown.text(Text(raw))

    def _seems_to_lack_a_call(self, finished: Finished) -> bool:
        if not self._finds_calls or self.swallowed.known or self._called:
            return False
        return self.swallowed.seems_to_hold_a_call(finished, self._seen_tokens)

    def _seen_tokens(self) -> int:
        count = self._fitted.sizer.costs.text
        return count(self._shown.latest_text) + count(self._shown.latest_thinking)
