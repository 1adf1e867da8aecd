"""Mends one generation's reply while it streams, as far as that is certain, and notes what it can't mend."""

import re
from dataclasses import replace

from versus_proxy.chat import Call, tool_name
from versus_proxy.chat.events import Event, Finished, Logprobs, Said, Text, Thinking, ToolCall
from versus_proxy.chat.repairs import MendKind, Repair
from versus_proxy.guard.decisions import Fitted
from versus_proxy.turn.faults import NOTHING_MORE, Fault
from versus_proxy.turn.finder import COLONS, CallFinder
from versus_proxy.turn.judge import Accepted, CallJudge, as_call
from versus_proxy.turn.notations import Reading, read_calls
from versus_proxy.turn.swallowed import Swallowed, is_a_mention, wants_raw_tokens
from versus_proxy.turn.watch.gate import CallGate
from versus_proxy.turn.watch.shown import Shown, is_among
from versus_proxy.upstream.failures import UnreadableCallError
from versus_proxy.upstream.model import call_tags

# Half a character reaches us as this, so a call that holds it may not be what the model wrote.
MANGLED = "\ufffd"

_BEGUN_CLOSER = re.compile(r"<(?:/\w*)?\Z")


class Mender:
    """Takes a generation's events, and gives those that the client may see now."""

    def __init__(self, fitted: Fitted, judge: CallJudge, gate: CallGate, shown: Shown, *, mends: bool) -> None:
        self.gate = gate
        self.swallowed = Swallowed()
        self._fitted = fitted
        self._judge = judge
        self._shown = shown
        self._mends = mends
        self._finds_calls = mends and bool(fitted.asked.tools) and not fitted.asked.structured
        self._in_text = CallFinder(judge.is_offered, call_tags(fitted.model))
        self._in_thinking = CallFinder(judge.is_offered, call_tags(fitted.model))

    def feed(self, events: list[Event], said: Said) -> list[Event]:
        if self._mends:
            self.swallowed.note(events, said)
        passed: list[Event] = []
        for event in events:
            match event:
                case Logprobs() if self._fitted.asked.body.get("logprobs"):
                    passed.append(event)
                case Thinking():
                    passed += self._thinking(event)
                case Text():
                    passed += self._text(event)
                case ToolCall():
                    passed += self._parsed_call(event, said)
        return passed

    def finish(self, finished: Finished | None, error: UnreadableCallError | None, *, cut_off: bool) -> list[Event]:
        """What was held back, or swallowed by the parser. Neither `finished` nor `error` is there after a loop."""
        events = self._settle_text()
        if self._mends and (finished or error):
            events += self._recover(finished, error, cut_off)
        if finished and not (self.gate.were_sound or self._shown.latest_text.strip()):
            events += self._call_in_thinking()
        return self._release_thinking() + events + self._shown.end_generation()

    def was_cut_in_its_text(self, finished: Finished) -> bool:
        """As against in a call that the parser holds."""
        is_mid_text = self._in_text.prose.is_mid_sentence() or self._in_text.prose.in_code()
        return is_mid_text and not self.swallowed.hides_tokens(finished, self._seen_tokens())

    def ends_on_a_colon(self) -> bool:
        return self._shown.latest_text.rstrip().endswith(COLONS) and not self._in_text.prose.in_code()

    def _thinking(self, event: Thinking) -> list[Event]:
        text = self._in_thinking.feed(event.text) if self._finds_calls else event.text
        return self._shown.thinking(Thinking(text, event.chunk))

    def _text(self, event: Text) -> list[Event]:
        if not event.text:
            return [event]
        if not self._mends:
            return self._shown.text(event)
        thinking = self._release_thinking() if event.text.strip() else []
        text = self._in_text.feed(event.text) if self._finds_calls else event.text
        return thinking + self._shown.text(Text(text, event.chunk))

    def _release_thinking(self) -> list[Event]:
        held = self._in_thinking.flush()
        return self._shown.thinking(Thinking(held)) if held else []

    def _parsed_call(self, event: ToolCall, said: Said) -> list[Event]:
        events = self._release_thinking() + self._settle_text(event.call)
        if self._mends and event.call is said.calls[-1] and self._was_cut_short(said):
            self.gate.fail(Fault("unreadable_call", self._judge.offered_name(tool_name(event.call))))
            return events
        return events + [ToolCall(call, event.chunk) for call in self.gate.admit(self._judge.judge(event.call))]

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

    def _settle_text(self, *following: Call) -> list[Event]:
        reading = self._in_text.calls()
        if reading and not self._stands_beside(reading, [*self.gate.good_calls, *following]):
            reading = None
        is_sure = self._in_text.is_sure
        held = self._in_text.flush()
        if not reading:
            return self._shown.text(Text(held))
        if is_sure:
            return self._rescue(reading, "call_from_text", Text(held))
        name = reading.calls[0].name if reading.calls else reading.broken or ""
        self.gate.fail(Fault("unclear_call", self._judge.offered_name(name), fallback=Text(held)))
        return []

    def _stands_beside(self, reading: Reading, parsed: list[Call]) -> bool:
        """Beside calls that Ollama found, text is not the whole reply, and may only tell of one of them."""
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
        """`as_text` is what Ollama alone would have delivered of these calls, if anything."""
        verdicts = [self._judge.judge_written(written, kind) for written in reading.calls]
        if reading.broken is not None:
            verdicts.append(Fault("unreadable_call", self._judge.offered_name(reading.broken), fallback=as_text))
        if any(isinstance(verdict, Accepted) for verdict in verdicts):
            as_text = None
        calls: list[Call] = []
        for verdict in verdicts:
            if isinstance(verdict, Fault) and verdict.fallback:
                verdict = replace(verdict, fallback=as_text)
                as_text = as_text and NOTHING_MORE
            calls += self.gate.admit(verdict)
        return [ToolCall(call) for call in calls]

    def _recover(self, finished: Finished | None, error: UnreadableCallError | None, cut_off: bool) -> list[Event]:
        raw = self.swallowed.call_text() if self._finds_calls else ""
        if not raw:
            if error or (finished and not cut_off and self._seems_to_lack_a_call(finished)):
                self.gate.fail(Fault("unreadable_call"))
            return []
        if not error and MANGLED not in raw and is_a_mention(raw, self._in_text.prose, self._judge.is_offered):
            return self._give_back(raw)
        if error and "XML" in error.message and not cut_off:
            # That parser fails on reading the closing tag, and the chunk that held the tag is lost with it.
            raw = _BEGUN_CLOSER.sub("", raw) + "</tool_call>"
        reading = read_calls(raw)
        if reading.calls and MANGLED not in raw and (reading.broken is not None or not reading.rest):
            return self._rescue(reading, "call_from_parser")
        # Where the client's own limit ended a reply that has text, "length" says enough.
        if error or not (cut_off and self._shown.spoke and not self._fitted.capped):
            self.gate.fail(Fault("unreadable_call", self._judge.offered_name(reading.broken or "")))
        return []

    def _give_back(self, raw: str) -> list[Event]:
        self.gate.repairs.append(Repair("text_from_parser"))
        # Some parsers pass on the space before the tag, and others keep it.
        if self._shown.latest_text[-1:].isspace():
            raw = raw.lstrip()
        return self._shown.text(Text(raw))

    def _seems_to_lack_a_call(self, finished: Finished) -> bool:
        if not self._finds_calls or self.swallowed.known or self.gate.were_sound:
            return False
        return self.swallowed.ends_in_silence(finished) and self.swallowed.hides_tokens(finished, self._seen_tokens())

    def _seen_tokens(self) -> int:
        count = self._fitted.sizer.costs.text
        return count(self._shown.latest_text) + count(self._shown.latest_thinking)
