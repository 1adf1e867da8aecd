"""Ollama's reply stream: lines out of bytes, and one reply out of its chunks."""

from collections.abc import Iterable

from versus_proxy.chat import Json
from versus_proxy.dialects.native import checked_message
from versus_proxy.dialects.reading import NUMBER, Kind, fields

_CHUNK: dict[str, Kind] = {"message": dict, "response": str, "thinking": str, "done": bool, "done_reason": str}
_CHUNK |= {"prompt_eval_count": int, "eval_count": int, "logprobs": list}


class LineSplitter:
    """Splits bytes, however they arrive, into lines of any length."""

    def __init__(self) -> None:
        self._pending: list[bytes] = []

    def feed(self, data: bytes) -> list[bytes]:
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._pending, lines[0]])
            self._pending.clear()
        self._pending.append(rest)
        return [line for line in lines if line.strip()]


def checked_chunk(given: Json) -> Json:
    """So that the watch and the dialects can rely on its shape."""
    chunk = fields(given, _CHUNK, "")
    if "message" in chunk:
        chunk["message"] = checked_message(chunk["message"], "message")
    if "logprobs" in chunk:
        chunk["logprobs"] = list(map(_logprob, chunk["logprobs"]))
    return chunk


def _logprob(given: object) -> Json:
    token: Json = {"token": "", "logprob": 0}
    token |= fields(given, {"token": str, "logprob": NUMBER, "top_logprobs": list}, "logprobs")
    return token | {key: list(map(_logprob, token[key])) for key in token.keys() & {"top_logprobs"}}


def merge_chunks(chunks: Iterable[Json]) -> Json:
    """The reply that Ollama would have sent with `stream: false`."""
    chunks = list(chunks)
    reply = chunks[-1] | _joined(chunks, ("response", "thinking"), ("logprobs", "tool_calls"))
    if "message" in reply:
        messages = [chunk["message"] for chunk in chunks if "message" in chunk]
        reply["message"] = reply["message"] | _joined(messages, ("content", "thinking"), ("tool_calls",))
    return reply


def _joined(parts: list[Json], texts: tuple[str, ...], lists: tuple[str, ...]) -> Json:
    joined: Json = {key: "".join(part.get(key, "") for part in parts) for key in texts}
    joined |= {key: [item for part in parts for item in part.get(key) or ()] for key in lists}
    return {key: value for key, value in joined.items() if value}
