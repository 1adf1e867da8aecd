"""Keeps a second generation from showing the client what an earlier one already said."""

import re
from os.path import commonprefix

_UP_TO_LAST_BREAK = re.compile(r".*(?:\n|[.!?:]\s|[。！？])", re.DOTALL)


class EchoFilter:
    """Holds text for as long as it repeats an earlier generation's, and drops the sentences that did."""

    def __init__(self, earlier: list[str]) -> None:
        self._earlier = [text.strip() for text in earlier if text.strip()]
        self._held = ""
        self._separator = "\n\n" if self._earlier else ""

    def feed(self, text: str) -> str:
        if not self._earlier:
            return self._set_apart(text)
        self._held = (self._held + text).lstrip()
        if any(earlier.startswith(self._held) for earlier in self._earlier):
            return ""
        repeated = max((commonprefix([earlier, self._held]) for earlier in self._earlier), key=len)  # noqa: RUF071
        if repeated in self._earlier:
            # It has caught up, and goes on from the very place where the other stopped.
            self._separator = ""
        else:
            sentences = _UP_TO_LAST_BREAK.match(repeated)
            repeated = sentences[0] if sentences else ""
        self._earlier = []
        return self._set_apart(self._held[len(repeated) :])

    def flush(self) -> str:
        """What is still held at the end. It is new only if it stops short in the first sentence of the other."""
        held = self._held.strip()
        if not self._earlier or held in self._earlier or _UP_TO_LAST_BREAK.match(held + " "):
            return ""
        self._earlier = []
        return self._set_apart(held)

    def _set_apart(self, text: str) -> str:
        if not self._separator:
            return text
        if not text.strip():
            return ""
        text = self._separator + text.lstrip("\n")
        self._separator = ""
        return text
