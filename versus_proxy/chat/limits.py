"""How large a request may be. Past these, the work would stall every other client, so it is refused at once."""

from http import HTTPStatus

from versus_proxy.chat.errors import ProxyError
from versus_proxy.chat.reading import parse_object
from versus_proxy.chat.wire import LARGE_JSON, Json

MOST_MESSAGES = 20_000
MOST_TOOLS = 2_000
MOST_VALUES = 500_000
# Of a name that a client chose, such as a model's or a tool's, no more is kept or shown.
LONGEST_NAME = 200

_LISTS = {"messages": MOST_MESSAGES, "input": MOST_MESSAGES, "tools": MOST_TOOLS}
_WAYS_OUT = {"tools": "Turn some MCP servers off", "messages": "Compact the conversation or start a new one"}


def parse_request(raw: bytes) -> Json:
    """The body of a chat, in any dialect."""
    if len(raw) > MOST_VALUES and _has_too_many_values(raw):
        raise _too_large(f"over {MOST_VALUES:,} JSON values", MOST_VALUES, "Send fewer messages or tools")
    body = parse_object(raw)
    for key, value in body.items():
        limit = _LISTS.get(key.casefold())
        if limit and isinstance(value, list):
            check_count("tools" if key.casefold() == "tools" else "messages", len(value))
    return body


def check_count(what: str, count: int) -> None:
    if count > _LISTS[what]:
        raise _too_large(f"{count:,} {what}", _LISTS[what], _WAYS_OUT[what])


def _too_large(has: str, limit: int, way_out: str) -> ProxyError:
    message = f"the request has {has}, and the limit is {limit:,}. {way_out}."
    return ProxyError(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE.value, "request_too_large")


def _has_too_many_values(raw: bytes) -> bool:
    """Counted before parsing, since a small one takes many times its bytes. One follows each `,`, `[` and `{`."""
    values = 0
    in_string = False
    left_over = b""
    # No other thread runs while one slice is scanned.
    for start in range(0, len(raw), LARGE_JSON):
        data = (left_over + raw[start : start + LARGE_JSON]).replace(b"\\\\", b"").replace(b'\\"', b"")
        left_over = b"\\" if data.endswith(b"\\") else b""
        pieces = data.split(b'"')
        outside = b"".join(pieces[1::2] if in_string else pieces[0::2])
        values += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        if values > MOST_VALUES:
            return True
        if len(pieces) % 2 == 0:
            in_string = not in_string
    return False
