"""Finds calls that a model wrote as text, while the text streams.

Text is a call only if it ends the reply. After prose it must also be in the model's own notation, name an offered tool,
and be neither quoted nor part of a sentence.
"""

import re
from collections.abc import Callable

import regex

from versus_proxy.turn.calls.notations import ANY_TAG, ARGUMENT_KEYS, NAME, PREFIX, Reading, read_calls
from versus_proxy.turn.calls.prose import Prose
from versus_proxy.upstream.notation import PYTHON_STYLE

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
  | <tool_call>{_GAP}{NAME}{_GAP}<arg_key>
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


class CallFinder:
    """Passes text on at once, but holds it back from a possible opener until it proves to be prose."""

    def __init__(self, is_offered: Callable[[str], bool], own_tags: tuple[str, ...] | None) -> None:
        """`own_tags` open a call in the model's notation, if that is known."""
        self.prose = Prose()
        self._own_tags = own_tags
        self._first_opener = _FIRST_IN_PYTHON_STYLE if PYTHON_STYLE in (own_tags or ()) else _FIRST_OPENER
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
        """Whether calls in the held text can only be meant as calls."""
        return self.prose.blank or (self._own_tags is not None and not self.prose.leads_in())

    @property
    def is_in_own_notation(self) -> bool:
        return self._held.lstrip().startswith(self._own_tags or ())

    def feed(self, text: str) -> str:
        """The text that may be shown."""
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
        """At the end of the reply: what the held text amounts to, unless it is prose."""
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

    def _gather(self) -> None:
        self._held += "".join(self._unread)
        self._unread.clear()

    def _find_opener(self) -> int:
        """Where the text to hold starts."""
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
        is_foreign = self._own_tags is not None and not self.is_in_own_notation
        return not (is_foreign or self.prose.is_quoting() or self.prose.is_mid_sentence())

    def _all_offered(self, reading: Reading) -> bool:
        return all(self._is_offered(call.name) for call in reading.calls)

    def _release(self, length: int) -> str:
        released = self._held[:length]
        self._held = self._held[length:]
        self.prose.add(released)
        return released
