"""Rewrites the texts in a recorded reply, also where a stream spells one over many chunks."""

import json
import re
from collections import defaultdict
from collections.abc import Callable

from versus_proxy.chat import to_json
from versus_proxy.recording.record import Chunk

# The closing quote is optional, so that a string that was cut off is passed once and not again from each quote in it.
JSON_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?'
STREAMED_KEYS = (
    *("content", "thinking", "reasoning", "reasoning_content", "response"),
    *("delta", "text", "arguments", "partial_json"),
)
# Every JSON string, with its key where text is streamed under that key.
_STRING = re.compile(rf'(?:"({"|".join(STREAMED_KEYS)})":\s*+)?({JSON_STRING})')

# The number of a chunk, and where a string starts in it.
Place = tuple[int, int]
# The start and the end of a passage, and the text for its place.
Edit = tuple[int, int, str]


def whole_lines(chunks: list[Chunk]) -> list[Chunk]:
    joined = []
    waiting = []
    for at, text in chunks:
        waiting.append(text)
        if text.endswith("\n"):
            joined.append((at, "".join(waiting)))
            waiting = []
    if waiting:
        joined.append((chunks[-1][0], "".join(waiting)))
    return joined


def with_strings_rewritten(texts: list[str], rewrite: Callable[[list[str]], list[str]]) -> list[str]:
    """Give `rewrite` each JSON string, and all those under one streamed key as the pieces of one text."""
    streams: dict[str | Place, dict[Place, str]] = defaultdict(dict)
    for number, text in enumerate(texts):
        for match in _STRING.finditer(text):
            place = (number, match.start())
            streams[match[1] or place][place] = text_of(match[2])

    new: dict[Place, str] = {}
    for stream in streams.values():
        new.update(zip(stream, rewrite(list(stream.values())), strict=True))

    def rewritten(number: int, text: str) -> str:
        def string(match: re.Match[str]) -> str:
            return match[0].removesuffix(match[2]) + with_text(match[2], new[number, match.start()])

        return _STRING.sub(string, text)

    return [rewritten(number, text) for number, text in enumerate(texts)]


def edited(pieces: list[str], edits: list[Edit]) -> list[str]:
    """Edit the text that the pieces spell. The edits come in order, and each goes in the piece where it starts."""
    if not edits:
        return pieces
    whole = "".join(pieces)
    result = []
    # From the last to the first, so that the next one can be popped.
    ahead = edits[::-1]
    piece_end = 0
    position = 0
    for piece in pieces:
        piece_end += len(piece)
        kept = []
        while ahead and ahead[-1][0] < piece_end:
            start, end, text = ahead.pop()
            if start >= position:
                kept += [whole[position:start], text]
            position = max(position, end)
        kept.append(whole[position:piece_end])
        position = max(position, piece_end)
        result.append("".join(kept))
    return result


def text_of(literal: str) -> str:
    """Decode a JSON string, also one that was cut off."""
    if "\\" not in literal:
        return literal[1:].removesuffix('"')
    try:
        return str(json.loads(literal if _is_closed(literal) else literal + '"', strict=False))
    except ValueError:
        return literal[1:]


def with_text(literal: str, text: str) -> str:
    """Encode `text` as the JSON string that takes the place of `literal`."""
    if text == text_of(literal):
        return literal
    written = to_json(text).decode()
    return written if _is_closed(literal) else written[:-1]


def _is_closed(literal: str) -> bool:
    before = literal[1:-1]
    backslashes = len(before) - len(before.rstrip("\\"))
    return len(literal) > 1 and literal.endswith('"') and backslashes % 2 == 0
