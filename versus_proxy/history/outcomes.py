"""How a call went, from the frame that its client puts around the output."""

import re
from typing import NamedTuple

from versus_proxy.chat.messages import ERROR_FLAG

# Codex's header has a new id and time for each call, and Qwen Code's footer a new process.
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Original token count|Total output lines): [^\n]*\n|Output:\n"
    r"|(?:Process exited with code|Exit code:?) (?P<code>-?\d{1,10})(?:\n|$)"
    r"|<returncode>(?P<returned>-?\d{1,10})</returncode>\n?)+"
)
_FOOTER = re.compile(r"\n(?:Command exited with code|Exit Code:) (-?\d{1,10})(?:\nSignal: .*)?\s*\Z", re.DOTALL)
_FOOTER_LENGTH = 200


class Outcome(NamedTuple):
    # Without what differs from one run to the next.
    output: str
    exit_code: int | None = None
    # The client set the result's error flag.
    flagged: bool = False

    @property
    def failed(self) -> bool:
        return self.flagged or bool(self.exit_code)


def outcome_of(result: str) -> Outcome:
    flagged = result.startswith(ERROR_FLAG)
    result = result.removeprefix(ERROR_FLAG)
    code = None
    if header := _HEADER.match(result):
        code = header["code"] or header["returned"]
        result = result[header.end() :]
    elif footer := _FOOTER.search(result, max(0, len(result) - _FOOTER_LENGTH)):
        code = footer[1]
        result = result[: footer.start()]
    return Outcome(result, None if code is None else int(code), flagged)
