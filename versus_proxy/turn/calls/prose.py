"""Follows a reply's Markdown, to tell whether what comes next is being shown rather than done."""

import re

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


class Prose:
    """The text of a reply so far. It is read only when asked about, since most replies never are."""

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
        """Whether what comes next follows a colon on its line."""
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
