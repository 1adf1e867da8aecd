"""JSON as it crosses the wire."""

import json
from typing import Any

Json = dict[str, Any]

# Below this, handing the work to a thread costs more than the few milliseconds that it blocks.
LARGE_JSON = 512 * 1024

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


def to_json(value: object) -> bytes:
    # Half an emoji has no UTF-8 form; backslashreplace writes it as the JSON escape it came from.
    return _ENCODER.encode(value).encode(errors="backslashreplace")


def to_line(value: object) -> bytes:
    """For a stream. Clients that split it with `str.splitlines` would also break it at these three characters."""
    line = to_json(value)
    for character in () if line.isascii() else "\u2028\u2029\u0085":
        line = line.replace(character.encode(), b"\\u%04x" % ord(character))
    return line
