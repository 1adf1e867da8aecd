"""The ways in which a server fails, told apart by its wording, which differs by version."""

import json
import re
from http import HTTPStatus

from versus_proxy.chat import ProxyError

_OVERFLOW = re.compile(r"exceeds? (the )?(available |maximum |model's )*context|longer than the context", re.I)
_REPORTED_SIZE = re.compile(r"(?:request \(|n_prompt_tokens\W+|input length \()(\d+)")
_FROM_A_PARSER = re.compile(
    r"tool.?call|XML syntax|^failed to parse (JSON|XML|function call|arguments|input at)|^expected element type"
    r"|^tool .* (not found|is not declared)|^empty function name|^mismatched arg_key|Glimmer"
    r"|^invalid character |^unexpected end of JSON input|^EOF$|does not match the expected .* format",
    re.I,
)
# Errors of the template come before the model has written anything, and may quote a parser's words.
_FROM_THE_PROMPT = re.compile(r"^template:|jinja|chat template|grammar|must alternate|response prefill", re.I)
_UNFINISHED = re.compile(r"unexpected (end|EOF)|incomplete|unterminated|unclosed|: EOF$", re.I)


class UpstreamError(ProxyError):
    """An error that the upstream itself answered with."""


class UnusableError(UpstreamError):
    """The upstream answers, but can run no chat until `fix` is done."""

    def __init__(self, cause: str, fix: str, status: int = 502) -> None:
        super().__init__(f"{cause} {fix}", status)
        self.cause = cause
        self.fix = fix


class RejectedPromptError(UpstreamError):
    """The upstream works, but can't run this prompt."""


class PromptTooLongError(RejectedPromptError):
    """The prompt doesn't fit the window."""

    def __init__(self, message: str, status: int = 400, tokens: int | None = None) -> None:
        super().__init__(message, status)
        # The prompt's size, where the upstream gives it.
        self.tokens = tokens


class UnreadableCallError(UpstreamError):
    """The upstream's parser failed on what the model wrote."""

    def __init__(self, message: str, status: int = 500, *, unfinished: bool = False) -> None:
        super().__init__(message, status)
        # The parser met the end of the text inside a call.
        self.unfinished = unfinished


class UnreachableError(ProxyError):
    """The upstream didn't answer, or stopped answering."""


class NotJsonError(UnreachableError):
    """The upstream's answer is not a JSON object."""


def unsupported(address: str) -> UnusableError:
    return UnusableError(
        f"{address} is not Ollama or llama.cpp's llama-server, which are the servers that versus-proxy supports.",
        "Give the address of one with --upstream, with no /v1 or /api at its end. Ollama's usual port is 11434.",
    )


def error_from(message: str, status: int) -> UpstreamError:
    # What follows "raw=" is the model's own text.
    wording = message.partition("raw=")[0]
    if _OVERFLOW.search(wording):
        size = _REPORTED_SIZE.search(message)
        return PromptTooLongError(message, status, int(size[1]) if size else None)
    if _FROM_THE_PROMPT.search(wording):
        return RejectedPromptError(message, status)
    if _FROM_A_PARSER.search(wording) and status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return UnreadableCallError(message, status, unfinished=bool(_UNFINISHED.search(message)))
    return UpstreamError(message, status)


def error_from_response(body: bytes, status: int, otherwise: str) -> UpstreamError:
    """Make an error of a reply's body. `otherwise` is the message if the body holds none."""
    try:
        problem = json.loads(body)["error"]
        message = str(problem["message"] if isinstance(problem, dict) else problem)
    except (ValueError, LookupError, TypeError):
        message = otherwise
    return error_from(message, status if status >= HTTPStatus.BAD_REQUEST else HTTPStatus.BAD_GATEWAY.value)
