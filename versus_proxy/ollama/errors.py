"""Ollama's errors, told apart by their wording, which differs by version."""

import json
import re
from http import HTTPStatus

from versus_proxy.guard.upstream import PromptTooLongError, UnreadableCallError, UpstreamError

_OVERFLOW = re.compile(r"exceeds? (the )?(available |maximum |model's )*context|longer than the context", re.I)
_REPORTED_SIZE = re.compile(r"(?:request \(|n_prompt_tokens\W+|input length \()(\d+)")
_FROM_A_PARSER = re.compile(r"tool.?call|pars(e|ing)|XML syntax", re.I)
_UNFINISHED = re.compile(r"unexpected (end|EOF)|incomplete|unterminated|unclosed|: EOF$", re.I)


def error_from(message: str, status: int) -> UpstreamError:
    if _OVERFLOW.search(message):
        size = _REPORTED_SIZE.search(message)
        return PromptTooLongError(message, status, int(size[1]) if size else None)
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR and _FROM_A_PARSER.search(message):
        return UnreadableCallError(message, status, unfinished=bool(_UNFINISHED.search(message)))
    return UpstreamError(message, status)


def error_from_response(body: bytes, status: int, otherwise: str) -> UpstreamError:
    """`otherwise` is the message for a body that doesn't hold one."""
    try:
        problem = json.loads(body)["error"]
        message = str(problem["message"] if isinstance(problem, dict) else problem)
    except (ValueError, LookupError, TypeError):
        message = otherwise
    return error_from(message, status if status >= HTTPStatus.BAD_REQUEST else HTTPStatus.BAD_GATEWAY.value)
