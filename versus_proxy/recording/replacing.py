"""Maps the folders of a recording to those of today's run."""

import json
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from versus_proxy.chat import Json, ProxyError, to_json
from versus_proxy.chat.wire import to_line
from versus_proxy.recording.matching import agrees
from versus_proxy.recording.record import Record, Response
from versus_proxy.recording.reply_texts import JSON_STRING, STREAMED_KEYS, Edit, edited, whole_lines

_SEPARATORS = "/\\"
# /app is no part of /usr/app. In JSON, a line may end just before it.
_STARTS = r"(?:(?<![\w.-])|(?<=\\[nrt]))"
# Nor is it part of /apple or /app.py.
_ENDS = r"(?![\w-]|\.\w)"
# Such a folder is itself wherever it stands, as in -I/home/ana or a diff's a/home/ana.
_DEEP_FOLDER = re.compile(r"(?:[A-Za-z]:)?[/\\].+[/\\]")
_JSON_STRING = re.compile(JSON_STRING)
_JSON_OBJECT = re.compile(r'\{".*')
# A line of JSON, alone or as a server-sent event.
_EVENT = re.compile(r"(?:^|(?<=^data: ))\{.*\}$", re.MULTILINE)
# A proxy reads a swallowed call from the tokens of `logprobs`.
_STREAMED = (*STREAMED_KEYS, "token")
_EVENT_NAMES = ("type", "index", "item_id")

# The keys and positions that lead to a value.
Way = tuple[str | int, ...]


def checked_replacements(replacements: Mapping[Any, Any] | None) -> dict[str, str]:
    """Give the folders of `replace` as text, since a test may pass `Path` objects."""
    pairs = {str(old): str(new) for old, new in (replacements or {}).items()}
    if "" in pairs:
        raise ProxyError("the text to replace is empty")
    return pairs


def _without_last_slashes(old: str, new: str) -> tuple[str, str]:
    """A folder may be given with its last slash or without. But data/ keeps it, or it would be a word."""
    bare = old.rstrip(_SEPARATORS)
    if set(bare) & set(_SEPARATORS):
        return bare, new.rstrip(_SEPARATORS)
    return old, new.rstrip(_SEPARATORS) + old.removeprefix(bare)


def _folder_named(name: str, record: Record) -> str:
    """Return the folder that a name meant when the record was made, or else the name. Stored names may be masked."""
    by_mask = (folder for stored, folder in record.replaced.items() if agrees(stored, name))
    return record.replaced.get(name) or next(by_mask, name)


class Replacer:
    """Replaces folders in one record. A name that the record was made with stands for the folder that it meant then."""

    def __init__(self, replacements: Mapping[str, str], record: Record) -> None:
        pairs = (_without_last_slashes(_folder_named(old, record), new) for old, new in replacements.items())
        self._plain = {old: new for old, new in pairs if old and old != new}
        self._escaped = {_escaped(old): _escaped(new) for old, new in self._plain.items()}
        longest_first = sorted(self._plain | self._escaped, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern_for, longest_first)))

    def value(self, value: Any) -> Any:
        if not self._plain:
            return value
        if isinstance(value, dict):
            return {self.value(key): self.value(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self.value, value))
        return self._in_pieces([value])[0] if isinstance(value, str) else value

    def reply(self, response: Response) -> Response:
        if not self._plain:
            return response
        chunks = whole_lines(response.chunks)
        events = [_read(line[0]) for _, text in chunks for line in _EVENT.finditer(text)]
        self._replace_in(events)
        in_order = iter(events)

        def rewritten(line: re.Match[str]) -> str:
            event = next(in_order)
            return line[0] if event == _read(line[0]) else to_line(event).decode()

        new = [(at, _EVENT.sub(rewritten, text)) for at, text in chunks]
        return response if new == chunks else replace(response, chunks=new)

    def _replace_in(self, events: list[Json]) -> None:
        streams: defaultdict[Way, list[Json]] = defaultdict(list)
        for event in events:
            for way, holder in _values_in(event, tuple(str(event.get(name)) for name in _EVENT_NAMES)):
                key = str(way[-1])
                if key in _STREAMED and isinstance(holder[key], str):
                    streams[way].append(holder)
                else:
                    holder[key] = self.value(holder[key])
        for (*_, last), holders in streams.items():
            pieces = [holder[str(last)] for holder in holders]
            for holder, old, new in zip(holders, pieces, self._in_pieces(pieces), strict=True):
                holder[str(last)] = new
                if new != old and "bytes" in holder:
                    holder["bytes"] = list(new.encode(errors="replace"))

    def _in_pieces(self, pieces: list[str]) -> list[str]:
        matches = list(self._pattern.finditer(text := "".join(pieces)))
        quotes = _quotes_of_json(text) if matches else []
        return edited(pieces, [self._edit_for(found, bisect(quotes, found.start()) % 2 == 1) for found in matches])

    def _edit_for(self, found: re.Match[str], is_in_json: bool) -> Edit:
        plain, escaped = self._plain.get(found[0]), self._escaped.get(found[0])
        # /old is spelt alike in JSON and outside it, but C:\new is not.
        is_escaped = plain is None or (escaped is not None and is_in_json)
        return found.start(), found.end(), str(escaped if is_escaped else plain)


def _read(line: str) -> Json:
    try:
        return dict(json.loads(line))
    except ValueError:
        return {}


def _values_in(holder: Json, way: Way) -> Iterator[tuple[Way, Json]]:
    """Yield the way to each value, and the object that holds it. The pieces of one text share their way."""
    for key, value in holder.items():
        if isinstance(value, dict) and key not in ("arguments", "input"):
            yield from _values_in(value, (*way, key))
        elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
            for position, item in enumerate(value):
                yield from _values_in(item, (*way, key, 0 if "token" in item else position))
        else:
            yield (*way, key), holder


def _escaped(text: str) -> str:
    return to_json(text).decode()[1:-1]


def _pattern_for(folder: str) -> str:
    start = "" if _DEEP_FOLDER.match(folder) else _STARTS
    return start + re.escape(folder) + ("" if folder[-1] in _SEPARATORS else _ENDS)


def _quotes_of_json(text: str) -> list[int]:
    """Find where each string of a JSON object starts and ends, such as in a call's arguments."""
    strings = (one for line in _JSON_OBJECT.finditer(text) for one in _JSON_STRING.finditer(text, *line.span()))
    return [place for one in strings for place in one.span()]
