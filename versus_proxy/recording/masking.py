"""Takes the user's secret patterns out of a record, also where a stream spells one over many chunks."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from versus_proxy.chat import to_json
from versus_proxy.recording.record import MASK, Chunk, Record, Response, Sent

# Every JSON string, with its key where the dialects stream text under that key.
_STRING = re.compile(r'(?:"(content|thinking|reasoning|response|delta|text)":\s*)?("(?:[^"\\\n]|\\.)*+")')
# They spell the reply a second time, token by token and byte by byte.
_LOGPROBS = re.compile(r'"(?:token|bytes|tokens)":\s*(?:"(?:[^"\\]|\\.)*+"|\[(?:[\d,\s]|"(?:[^"\\]|\\.)*+")*+\])')


class Masker:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]

    def record(self, record: Record) -> Record:
        if not self._patterns:
            return record
        request, facts = replace(record.request, body=self.value(record.request.body)), record.facts
        if facts:
            built_in = {"system": self.value(facts.model.system), "messages": self.value(facts.model.messages)}
            built_in["template"] = self.value(facts.model.template)
            facts = replace(facts, model=replace(facts.model, **built_in))
        masked = (request, facts) != (record.request, record.facts)
        # No pattern knows a secret that a template has escaped or a trim has cut in two.
        halved = masked and record.decision and "middle" in record.decision.cuts
        return replace(
            record,
            request=request,
            response=self._response(record.response),
            upstream=[Sent({} if halved else self.value(s.body), self._response(s.response)) for s in record.upstream],
            facts=replace(facts, renderings={}) if facts and masked else facts,
            masked=masked,
        )

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.value(key): self.value(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.value(inner) for inner in value]
        if not isinstance(value, str):
            return value
        # Arguments and many tool results are JSON inside a string, with its escapes in a pattern's way.
        if value.startswith(("{", "[")):
            value = _STRING.sub(lambda match: _rewritten(match, self.value(_decoded(match[2]))), value)
        return self._pieces([value])[0]

    def _pieces(self, pieces: list[str]) -> list[str]:
        """Mask the text that `pieces` add up to. The mask goes in the piece where a secret starts."""
        whole = "".join(pieces)
        # Blanked, so that no pattern matches inside a mask.
        searched = whole.replace(MASK, "\n" * len(MASK))
        spans = [match.span() for pattern in self._patterns for match in pattern.finditer(searched) if match[0].strip()]
        if not spans:
            return pieces
        characters = list(whole)
        for start, end in sorted(spans):
            characters[start:end] = [MASK if characters[start] else "", *[""] * (end - start - 1)]
        masked, start = [], 0
        for piece in pieces:
            masked.append("".join(characters[start : (start := start + len(piece))]))
        return masked

    def _response(self, response: Response) -> Response:
        chunks = _whole_lines(response.chunks)
        groups: dict[object, list[tuple[object, str]]] = defaultdict(list)
        for number, (_, text) in enumerate(chunks):
            for match in _STRING.finditer(text):
                place = (number, match.start())
                groups[match[1] or place].append((place, _decoded(match[2])))
        # Joined for a secret that spans chunks, then alone for events that each repeat the whole text.
        changes = {
            place: new
            for group in groups.values()
            for (place, old), piece in zip(group, self._pieces([text for _, text in group]), strict=True)
            if (new := self.value(piece)) != old
        }
        if not changes:
            return response

        def rewritten(number: int, text: str) -> str:
            text = _STRING.sub(lambda match: _rewritten(match, changes.get((number, match.start()))), text)
            return _LOGPROBS.sub('"masked":true', text)

        return replace(response, chunks=[(at, rewritten(number, text)) for number, (at, text) in enumerate(chunks)])


def _whole_lines(chunks: list[Chunk]) -> list[Chunk]:
    joined: list[Chunk] = []
    for at, text in chunks:
        before = joined.pop()[1] if joined and not joined[-1][1].endswith("\n") else ""
        joined.append((at, before + text))
    return joined


def _rewritten(string: re.Match[str], text: str | None) -> str:
    if text is None or text == _decoded(string[2]):
        return string[0]
    return string[0].removesuffix(string[2]) + to_json(text).decode()


def _decoded(literal: str) -> str:
    try:
        return str(json.loads(literal))
    except ValueError:
        return literal
