"""Finds calls that a model wrote as text, while the text streams.

Text is a call only if it ends the reply. After prose it must also be in the model's own notation, name an offered tool,
and be neither quoted nor part of a sentence.
"""

import re
from collections.abc import Callable

import regex

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Event, Text, Thinking, joined
from versus_proxy.turn.notations import ANY_TAG, ARGUMENT_KEYS, NAME, PREFIX, PYTHON_STYLE, Reading, read_calls

# Only the end of a very long line is kept.
LINE_LIMIT = 2000
COLONS = (":", "：")

_FENCE = re.compile(r"\s*(?:[-*>]\s+|\d+\.\s+)?(`{3,}|~{3,})([^`]*)$")
_SET_OFF = re.compile(r"    |\t| {0,3}[>|]")
_OPEN_QUOTE = ('"', "'", "“", "‘", "«", "(")
_ENDS_A_CLAUSE = tuple(".!?:。！？：")
_ANNOUNCES_EXAMPLE = re.compile(
    r"\b(?:examples?(?![\w/-]|\.\w)|for instance|e\.g\.|such as|like (?:this|so)|looks? like|as follows"
    r"|(?:would|could|might) (?:be|call|write|send|use|emit)|(?:format|syntax|template)(?: is|:))"
    r"|\b(?:beispiel|ejemplo|exempl[eo]|esempio|(?:на)?пример)\b"
    r"|例如|示例|例子|举例|比如|例えば|^例[:：]|예를 들|예시|उदाहरण",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?:(?<!e\.g)[.!?]\s+|[。！？]\s*)(?=\S)")

CLOSING_TAG = "</think>"

_THOUGHT = re.compile(rf"(.*?){CLOSING_TAG}[ \t]*(?:\n\s*|\Z)", re.DOTALL)

# Held text is read again each time that it has grown by this share, which keeps the work linear.
GROWTH = 0.25
# So much text after a call may still be the start of the next one.
LONGEST_HEAD = 160
# A reply with more false starts than this is about calls, and no more are looked for.
MAX_FALSE_STARTS = 100

_GAP = r"\s{0,40}"
_FUNCTION = rf"<function={NAME}>{_GAP}(?:<parameter=|</function>|\{{)"
_TAGGED = rf"""
    (?:<tool_call>{_GAP})?{_FUNCTION}
  | (?:<tool_calls?>|<tools>|<function_calls?>|<\|python_tag\|>|\[TOOL_CALLS\]){_GAP}(?:\[{_GAP})?\{{
  | <tool_call>{_GAP}{NAME}{_GAP}</?arg_key>
  | <\|tool_call>call:
  | \[TOOL_CALLS\]{NAME}\[ARGS\]
  | <\|tool_call_start\|>{_GAP}\[{NAME}\(
  | (?:<{PREFIX}(?:tool_calls?|function_calls)>{_GAP})?<{PREFIX}invoke[ ]name=
"""
_QUOTE = "[\"']"
_BARE = rf"""
    (?:\[{_GAP})?\{{{_GAP}
    (?:"type":{_GAP}"function",{_GAP})?(?:"function":{_GAP}\{{{_GAP})?
    {_QUOTE}name{_QUOTE}{_GAP}:{_GAP}{_QUOTE}(?P<bare>{NAME}){_QUOTE}{_GAP},{_GAP}
    {_QUOTE}(?:{"|".join(ARGUMENT_KEYS)}){_QUOTE}
"""
_OPENER = regex.compile(_TAGGED, regex.VERBOSE)
_LEAD = rf"{_GAP}(?:{ANY_TAG}{_GAP}){{0,4}}(?:```(?:json|xml|tool_call)?{_GAP})?"
_FIRST_OPENER = regex.compile(rf"{_LEAD}(?:{_TAGGED}|{_BARE})", regex.VERBOSE)
_FIRST_IN_PYTHON_STYLE = regex.compile(rf"{_LEAD}(?:{_TAGGED}|{_BARE}|\[(?P<bare>{NAME})\()", regex.VERBOSE)
_MAY_OPEN = re.compile(r"[<\[]")
_PROSE_AFTER_CLOSER = re.compile(r"(?:</tool_call>|</function>|<tool_call\|>)\s*+[^\s<][^<]*+\Z")
_NEXT_HEAD = re.compile(r"[<\[`]|\S*\Z")


class Prose:
    """Follows a reply's Markdown, to tell whether what comes next is quoted. It reads only when asked."""

    def __init__(self) -> None:
        self.blank = True
        self._unread: list[str] = []
        self._fence = ""
        self._line = ""
        self._line_before = ""

    def add(self, text: str) -> None:
        self._unread.append(text)
        self.blank = self.blank and not text.strip()

    def in_code(self) -> bool:
        self._catch_up()
        return bool(self._fence) or self._line.count("`") % 2 == 1

    def is_mid_sentence(self) -> bool:
        self._catch_up()
        line = self._line.rstrip()
        return bool(line) and not line.endswith(_ENDS_A_CLAUSE)

    def leads_in(self) -> bool:
        """True if the current line ends in a colon."""
        self._catch_up()
        return self._line.rstrip().endswith(COLONS)

    def is_quoting(self) -> bool:
        if self.in_code() or _SET_OFF.match(self._line) or self._line.endswith(_OPEN_QUOTE):
            return True
        lead_in = self._line.strip() or self._line_before
        return bool(_ANNOUNCES_EXAMPLE.search(_SENTENCE_END.split(lead_in)[-1]))

    def _catch_up(self) -> None:
        *lines, last = (self._line + "".join(self._unread)).split("\n")
        self._unread.clear()
        self._line = last[-LINE_LIMIT:]
        for whole_line in lines:
            line = whole_line.strip()[-LINE_LIMIT:]
            self._line_before = line or self._line_before
            if fence := _FENCE.match(line):
                self._meet_fence(fence[1], fence[2])

    def _meet_fence(self, marks: str, language: str) -> None:
        if not self._fence:
            self._fence = marks
        elif marks.startswith(self._fence) and not language:
            self._fence = ""


def with_thought_moved(events: list[Event], chat: Chat) -> list[Event] | None:
    """Move text that ends in a stray `</think>` into the reply's thinking. None if there is none."""
    said = joined(events)
    found = _THOUGHT.match(said.text) if CLOSING_TAG in said.text and not said.thinking else None
    if not found or chat.route != "chat" or not _is_a_thought(found[1], chat):
        return None
    answer = said.text[found.end() :]
    if not (answer or said.calls):
        return None
    others = [event for event in events if not isinstance(event, Text)]
    return [Thinking(found[1].strip()), Text(answer), *others]


def _is_a_thought(before: str, chat: Chat) -> bool:
    """True if the text before `</think>` is a thought, rather than prose about that tag."""
    if "<think>" in before or CLOSING_TAG in before or before.rstrip().endswith(":"):
        return False
    if any(
        CLOSING_TAG in message.get("content", "") for message in chat.messages if message.get("role") != "assistant"
    ):
        return False
    prose = Prose()
    prose.add(before)
    return not (prose.in_code() or prose.is_mid_sentence())


class CallFinder:
    """Passes text on at once, but holds it back from a possible opener until it proves to be prose."""

    def __init__(self, is_offered: Callable[[str], bool], own_opener: str | None) -> None:
        """`own_opener` is what the function of that name gives for the model."""
        self.prose = Prose()
        self._own_opener = own_opener
        self._first_opener = _FIRST_IN_PYTHON_STYLE if own_opener == PYTHON_STYLE else _FIRST_OPENER
        self._is_offered = is_offered
        self._held = ""
        self._unread: list[str] = []
        # The length of the opener that the held text starts with, or 0 while that is still in doubt.
        self._opener = 0
        self._bare = False
        self._until_reading = 0.0
        self._false_starts = 0

    @property
    def is_sure(self) -> bool:
        """True if the calls in the held text can only be meant as calls."""
        return self.prose.blank or (self._own_opener is not None and not self.prose.leads_in())

    @property
    def is_in_own_notation(self) -> bool:
        return self._opens_as_own(self._held)

    def is_foreign_after_prose(self, call: str) -> bool:
        """True if `call` follows prose, and opens in another way than this model's own."""
        return bool(self._own_opener) and not self.prose.blank and not self._opens_as_own(call)

    def feed(self, text: str) -> str:
        """Take more of the reply, and return the text that may be shown."""
        self._unread.append(text)
        self._until_reading -= len(text)
        if self._opener and self._until_reading > 0:
            return ""
        self._gather()
        shown = ""
        while True:
            if not self._opener:
                shown += self._release(self._find_opener())
            if not self._opener:
                return shown
            self._until_reading = len(self._held) * GROWTH
            reading = read_calls(self._held)
            if self._may_be_calls(reading):
                return shown
            self._false_starts += 1
            shown += self._release(max(self._opener, len(self._held) - len(reading.rest)))
            self._opener = 0

    def calls(self) -> Reading | None:
        """Read the held text as calls, at the end of the reply. None if it is prose."""
        if not self._opener:
            return None
        self._gather()
        reading = read_calls(self._held)
        if (self._bare or not self.prose.blank) and not self._all_offered(reading):
            return None
        if reading.broken is None:
            return None if reading.rest else reading
        ends_as_a_call = reading.unfinished or self._held.rstrip().endswith(("}", "]", ">", "```"))
        if ends_as_a_call and self._is_offered(reading.broken) and not _PROSE_AFTER_CLOSER.search(self._held):
            return reading
        return None

    def flush(self) -> str:
        """Give up what is held, as text."""
        self._opener = 0
        self._gather()
        return self._release(len(self._held))

    def _opens_as_own(self, text: str) -> bool:
        return bool(self._own_opener and re.match(self._own_opener, text.lstrip()))

    def _gather(self) -> None:
        self._held += "".join(self._unread)
        self._unread.clear()

    def _find_opener(self) -> int:
        """Find the position from which text must be held."""
        if self._false_starts > MAX_FALSE_STARTS:
            return len(self._held)
        if self.prose.blank and (first := self._first_opener.match(self._held, partial=True)):
            if first.partial:
                return 0
            self._bare = bool(first["bare"])
            if not self._bare or self._is_offered(first["bare"]):
                self._opener = first.end()
                return 0
        self._bare = False
        found = _MAY_OPEN.search(self._held) and _OPENER.search(self._held, partial=True)
        if not found:
            return len(self._held)
        if not found.partial:
            self._opener = found.end() - found.start()
        return found.start()

    def _may_be_calls(self, reading: Reading) -> bool:
        if not self.prose.blank and not (self._may_follow_prose() and self._all_offered(reading)):
            return False
        if reading.unfinished:
            return True
        if reading.broken is not None:
            return self._is_offered(reading.broken)
        return len(reading.rest) < LONGEST_HEAD and bool(_NEXT_HEAD.match(reading.rest))

    def _may_follow_prose(self) -> bool:
        is_foreign = self._own_opener is not None and not self.is_in_own_notation
        return not (is_foreign or self.prose.is_quoting() or self.prose.is_mid_sentence())

    def _all_offered(self, reading: Reading) -> bool:
        return all(self._is_offered(call.name) for call in reading.calls)

    def _release(self, length: int) -> str:
        released = self._held[:length]
        self._held = self._held[length:]
        self.prose.add(released)
        return released
