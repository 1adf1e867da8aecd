"""What the OpenAI and Anthropic replies share: ids, calls, counts, errors and server-sent events."""

import secrets
from http import HTTPStatus

from versus_proxy.chat import Json, ProxyError, call_arguments, to_json, tool_name
from versus_proxy.chat.events import Finished, Said
from versus_proxy.chat.wire import to_line

ID_BYTES = 12


def calls_of(said: Said) -> list[tuple[str, str, Json]]:
    """Each call's id, name and arguments. Older Ollamas give no id."""
    return [(call.get("id") or new_id("call_"), tool_name(call), call_arguments(call)) for call in said.calls]


def free_text(arguments: Json) -> str:
    """The input of a custom tool. Models rename its one argument."""
    values = [arguments["input"]] if "input" in arguments else list(arguments.values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else json_text(arguments)


def token_counts(finished: Finished) -> tuple[int, int]:
    return finished.prompt_tokens or 0, finished.reply_tokens or 0


def end_of(said: Said) -> Finished:
    """The end of a whole reply."""
    return said.finished or Finished(None)


def debug_info(finished: Finished) -> Json:
    info = finished.chunk.get("_debug_info")
    return {"_debug_info": info} if info is not None else {}


def json_text(value: object) -> str:
    return to_json(value).decode()


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(ID_BYTES)


def sse(data: Json) -> bytes:
    name = f"event: {data['type']}\n".encode() if "type" in data else b""
    return b"%bdata: %b\n\n" % (name, to_line(data))


def error_type(error: ProxyError, by_status: dict[int, str]) -> str:
    usual = "invalid_request_error" if error.status < HTTPStatus.INTERNAL_SERVER_ERROR else "api_error"
    return by_status.get(error.status, usual)


def openai_error(error: ProxyError) -> Json:
    kind = error_type(error, {401: "authentication_error", 404: "not_found_error"})
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}
