"""Maps the folders of a recording to those of today's run."""

import re
from bisect import bisect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from versus_proxy.chat import ProxyError, to_json
from versus_proxy.recording.record import Record, Response
from versus_proxy.recording.reply_texts import (
    JSON_STRING,
    STREAMED_KEYS,
    Edit,
    edited,
    whole_lines,
    with_strings_rewritten,
)

# /app is no part of /usr/app or /apple. In JSON, a line may end just before it.
_FOLDER = r"(?:(?<![\w.-])|(?<=\\[nrt])){}(?![\w-]|\.\w)"
_JSON_STRING = re.compile(JSON_STRING)
_SEPARATORS = "/\\"
_JSON_OBJECT = re.compile(r'\{".*')


def checked_replacements(replacements: Mapping[Any, Any] | None) -> dict[str, str]:
    """Take paths as well as text, and a folder with or without its last slash."""
    pairs = {str(old): str(new) for old, new in (replacements or {}).items()}
    if "" in pairs:
        raise ProxyError("the text to replace is empty")
    return {old.rstrip(_SEPARATORS) or old: new.rstrip(_SEPARATORS) or new for old, new in pairs.items()}


class Replacer:
    """Replaces texts in one record, also those that stood for them when it was recorded."""

    def __init__(self, replacements: Mapping[str, str], record: Record) -> None:
        then = {record.replaced[old]: new for old, new in replacements.items() if old in record.replaced}
        self._plain = {old: new for old, new in (dict(replacements) | then).items() if old != new}
        self._escaped = {_escaped(old): _escaped(new) for old, new in self._plain.items()}
        longest_first = sorted(self._plain | self._escaped, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern_for, longest_first)))

    def value(self, value: Any) -> Any:
        if not self._plain:
            return value
        if isinstance(value, dict):
            return {key: self.value(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self.value, value))
        return self._stream([value])[0] if isinstance(value, str) else value

    def reply(self, response: Response) -> Response:
        if not self._plain:
            return response
        chunks = whole_lines(response.chunks)
        texts = [text for _, text in chunks]
        streamed: tuple[str, ...] = STREAMED_KEYS
        if "\n" not in response.text.strip():
            streamed = ()
        elif '"sequence_number"' in texts[0]:
            # The other events of the Responses API each repeat a whole text.
            streamed = ("delta",)
        new = with_strings_rewritten(texts, self._stream, streamed)
        if new == texts:
            return response
        return replace(response, chunks=[(at, text) for (at, _), text in zip(chunks, new, strict=True)])

    def _stream(self, pieces: list[str]) -> list[str]:
        matches = list(self._pattern.finditer(text := "".join(pieces)))
        quotes = _quotes_of_json(text) if matches else []
        return edited(pieces, [self._edit_for(found, bisect(quotes, found.start()) % 2 == 1) for found in matches])

    def _edit_for(self, found: re.Match[str], is_in_json: bool) -> Edit:
        plain, escaped = self._plain.get(found[0]), self._escaped.get(found[0])
        # /old is spelt alike in JSON and outside it, but C:\new is not.
        is_escaped = plain is None or (escaped is not None and is_in_json)
        return found.start(), found.end(), str(escaped if is_escaped else plain)


def _escaped(text: str) -> str:
    return to_json(text).decode()[1:-1]


def _pattern_for(text: str) -> str:
    return _FOLDER.format(re.escape(text)) if set(text) & set(_SEPARATORS) else re.escape(text)


def _quotes_of_json(text: str) -> list[int]:
    """Find where each string of a JSON object starts and ends, such as in a call's arguments."""
    strings = (one for line in _JSON_OBJECT.finditer(text) for one in _JSON_STRING.finditer(text, *line.span()))
    return [place for one in strings for place in one.span()]
