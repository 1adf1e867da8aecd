"""How a call went, from the frame that its client puts around the output."""

import re
from typing import NamedTuple

from versus_proxy.history import sentences

# Codex's header has a new id and time for each call, and Qwen Code's footer a new process.
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Original token count|Total output lines): [^\n]*\n|Output:\n"
    r"|(?:Process exited with code|Exit code:?) (?P<code>-?\d{1,10})(?:\n|$)"
    r"|<returncode>(?P<returned>-?\d{1,10})</returncode>\n?)+"
)
_FOOTER = re.compile(r"\n(?:Command exited with code|Exit Code:) (-?\d{1,10})(?:\nSignal: .*)?\s*\Z", re.DOTALL)
_FOOTER_LENGTH = 200
_ERROR = re.compile(
    r"<tool_use_error>|(?:Error|ERROR)\b[: ]|Failed to edit|Could not find |apply_patch verification failed"
)


class Outcome(NamedTuple):
    # Without what differs from one run to the next.
    output: str
    exit_code: int | None = None
    # The client did not carry the call out.
    refused: bool = False

    @property
    def failed(self) -> bool:
        return self.refused or bool(self.exit_code)


def outcome_of(result: str) -> Outcome:
    code = None
    if header := _HEADER.match(result):
        code = header["code"] or header["returned"]
        result = result[header.end() :]
    elif footer := _FOOTER.search(result, max(0, len(result) - _FOOTER_LENGTH)):
        code = footer[1]
        result = result[: footer.start()]
    if code is not None:
        return Outcome(result, int(code))
    return Outcome(result, refused=sentences.was_declined(result) or bool(_ERROR.match(result)))
