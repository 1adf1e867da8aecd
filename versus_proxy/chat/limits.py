"""How large a request may be. Past these, the work would stall every other client, so it is refused at once."""

import json
import re
from http import HTTPStatus

from versus_proxy.chat.errors import ProxyError
from versus_proxy.chat.reading import parse_object
from versus_proxy.chat.wire import Json

MOST_MESSAGES = 20_000
MOST_TOOLS = 2_000
MOST_VALUES = 500_000
# No other thread runs while one slice is scanned.
SLICE_BYTES = 512 * 1024

# Beyond this, their escapes would cost more time and memory than they save.
MOST_ESCAPED = 100_000

_EMOJI = re.compile(rb"\xf0[\x90-\xbf][\x80-\xbf]{2}")
_LISTS = {"messages": MOST_MESSAGES, "input": MOST_MESSAGES, "tools": MOST_TOOLS}
_WAYS_OUT = {"tools": "Turn some MCP servers off", "messages": "Compact the conversation or start a new one"}


def parse_request(raw: bytes) -> Json:
    """The body of a chat, in any dialect."""
    if len(raw) > MOST_VALUES and _has_too_many_values(raw):
        raise _too_large(f"over {MOST_VALUES:,} JSON values", MOST_VALUES, "Send fewer messages or tools")
    body = parse_object(_with_emoji_escaped(raw) if len(raw) > SLICE_BYTES else raw)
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


def _with_emoji_escaped(raw: bytes) -> bytes:
    """One emoji makes Python take four bytes for every character of the whole body. Its JSON escape doesn't."""
    if b"\xf0" not in raw or raw.count(b"\xf0") > MOST_ESCAPED:
        return raw
    return _EMOJI.sub(lambda emoji: json.dumps(emoji[0].decode()).strip('"').encode(), raw)


def _has_too_many_values(raw: bytes) -> bool:
    """Counted before parsing, since a small one takes many times its bytes. One follows each `,`, `[` and `{`."""
    values = 0
    in_string = False
    left_over = b""
    for start in range(0, len(raw), SLICE_BYTES):
        data = (left_over + raw[start : start + SLICE_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
        left_over = b"\\" if data.endswith(b"\\") else b""
        pieces = data.split(b'"')
        outside = b"".join(pieces[1::2] if in_string else pieces[0::2])
        values += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        if values > MOST_VALUES:
            return True
        if len(pieces) % 2 == 0:
            in_string = not in_string
    return False
