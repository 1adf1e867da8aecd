"""Keeps a second generation from showing the client what an earlier one already said."""

import re
from os.path import commonprefix

_UP_TO_LAST_BREAK = re.compile(r".*(?:\n|[.!?:]\s|[。！？])", re.DOTALL)


class EchoFilter:
    """Holds text for as long as it repeats an earlier generation's, and drops the sentences that did."""

    def __init__(self, earlier: list[str]) -> None:
        # The earlier texts that the new one has repeated so far, and for how many characters.
        self._echoed = [text.lstrip() for text in earlier if text.strip()]
        self._length = 0
        self._separator = "\n\n" if self._echoed else ""

    def feed(self, text: str) -> str:
        if not self._echoed:
            return self._set_apart(text)
        if not self._length:
            text = text.lstrip()
        still_echoed = [earlier for earlier in self._echoed if earlier.startswith(text, self._length)]
        if still_echoed:
            self._echoed = still_echoed
            self._length += len(text)
            return ""
        held = self._held() + text
        repeated = max((commonprefix([earlier, held]) for earlier in self._echoed), key=len)  # noqa: RUF071
        if self._is_all_of_one(repeated):
            # The new text goes on from the very place where the earlier one stopped.
            self._separator = ""
        else:
            sentences = _UP_TO_LAST_BREAK.match(repeated)
            repeated = sentences[0] if sentences else ""
        self._echoed = []
        return self._set_apart(held[len(repeated) :])

    def flush(self) -> str:
        """Return the held text at the end, if it stopped short of repeating a whole sentence."""
        if not self._echoed:
            return ""
        held = self._held().strip()
        if self._is_all_of_one(held) or _UP_TO_LAST_BREAK.match(held + " "):
            return ""
        self._echoed = []
        return self._set_apart(held)

    def _held(self) -> str:
        return self._echoed[0][: self._length]

    def _is_all_of_one(self, text: str) -> bool:
        return any(text.rstrip() == earlier.rstrip() for earlier in self._echoed)

    def _set_apart(self, text: str) -> str:
        if not self._separator:
            return text
        if not text.strip():
            return ""
        text = self._separator + text.lstrip("\n")
        self._separator = ""
        return text
