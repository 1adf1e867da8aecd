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
