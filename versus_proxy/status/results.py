"""Says how a chat ended and what to do about it, with no text of a prompt or a reply."""

import re
from dataclasses import dataclass
from http import HTTPStatus

from versus_proxy.chat import ProxyError
from versus_proxy.diagnose.findings import DENIED, denied, reach_finding
from versus_proxy.diagnose.wording import size_text
from versus_proxy.exchange import LONGEST_NOTICE, Exchange
from versus_proxy.guard.decisions import Decision, Refusal
from versus_proxy.upstream.failures import (
    PromptTooLongError,
    UnreachableError,
    UnreadableCallError,
    UnusableError,
    UpstreamError,
)

_OPENING_QUOTE = re.compile(r"""(?<!\w)['"]""")
_MISSING_MODEL = re.compile(r"model .{0,300}not found")
_LESS_MEMORY = "Lower --context-length; `versus-proxy size MODEL` finds the largest that fits."
_OLLAMAS_LOG = "Ollama's own log has the cause."
# Ollama's errors can quote a prompt or a reply, so only these words of them are kept. Each has its remedy.
_KNOWN_WORDS = {
    r"model requires more system memory( \([\d.]+ \w{1,3}\) than is available \([\d.]+ \w{1,3}\))?": _LESS_MEMORY,
    r"model requires [\d.]+ \w{1,3} but only [\d.]+ \w{1,3} are available|Insufficient Memory": _LESS_MEMORY,
    r"out of memory|unable to allocate|cudaMalloc failed|memory layout cannot be allocated": _LESS_MEMORY,
    r"(llama|model) runner (process )?has (unexpectedly stopped|terminated)": f"Memory may be short. {_OLLAMAS_LOG}",
    r"an error was encountered while running the model|mlx runner failed": _OLLAMAS_LOG,
    r"does not support (tools|thinking|chat|generate|insert|vision)": "Choose a model that does.",
    r"server busy, please try again": "Try again, or raise OLLAMA_MAX_QUEUE.",
    r"unable to load model|unknown model architecture": "Upgrade Ollama, or pull the model again.",
}


@dataclass(frozen=True, slots=True)
class Result:
    """One word for how a chat ended, and the sentence and remedy that go with it."""

    result: str
    message: str = ""
    fix: str = ""


def result_of(exchange: Exchange) -> Result:
    decision = exchange.decision
    if isinstance(decision, Refusal) and exchange.error is decision.error:
        return Result("refuse", decision.error.message[:LONGEST_NOTICE])
    if exchange.ending == "error":
        return Result("error", *_error_words(exchange))
    if exchange.ending == "hang-up":
        return Result("hang-up", "The client left before the reply was complete.")
    if decision and exchange.clipped_from:
        return _clipped(exchange, decision)
    sentences = [_as_sentence(notice[:1].upper() + notice[1:]) for notice in exchange.notices]
    notices = " ".join([*sentences, failed_retry(exchange)]).strip()[:LONGEST_NOTICE]
    if exchange.ending != "done":
        return Result(exchange.ending, notices)
    if exchange.action == "unguarded":
        return Result("unguarded", "It went to Ollama as it came, and nothing guarded it.")
    return Result(exchange.action or "load", notices)


def failed_retry(exchange: Exchange) -> str:
    """Say why asking again came to nothing, if the server failed at it."""
    error = exchange.outcomes[-1].failure if exchange.outcomes else None
    if not error:
        return ""
    known = _known_error(error)
    return f"Asking again failed with status {error.status}. {known[0] if known else ''}".strip()


def _clipped(exchange: Exchange, decision: Decision) -> Result:
    left = f" to {exchange.prompt_tokens:,}" if exchange.prompt_tokens else ""
    whole = size_text(decision.size.tokens, decision.size.label)
    # Only an exact size proves that the prompt was larger than the window.
    clipped = "clipped" if decision.size.label == "exact" else "probably clipped"
    message = f"Ollama {clipped} this prompt from {whole}{left}, and told nobody."
    return Result("clipped", message, 'Set on_overflow to "trim"; "observe" only watches.')


def _error_words(exchange: Exchange) -> tuple[str, str]:
    error = exchange.error
    status = error.status if error else exchange.status
    if isinstance(error, UnreachableError | UnusableError):
        finding = reach_finding(error, exchange.upstream_address)
        return finding.message, finding.fix
    if error and not isinstance(error, UpstreamError):
        return _as_sentence(_without_quotes(error.message)), ""
    if status in DENIED:
        finding = denied(exchange.upstream_address, status)
        return finding.message, finding.fix
    if error and (known := _known_error(error)):
        return known
    if error and not exchange.decisions and status == HTTPStatus.NOT_FOUND:
        finding = reach_finding(error, exchange.upstream_address)
        return finding.message, finding.fix
    message = f"Ollama failed with status {status}. Only the client got its words, since they may quote the chat."
    return message, _OLLAMAS_LOG


def _known_error(error: ProxyError) -> tuple[str, str] | None:
    if isinstance(error, UnreadableCallError):
        return "Ollama could not parse the model's tool call.", "Try again, or check it with `versus-proxy probe`."
    if isinstance(error, PromptTooLongError):
        return "Ollama found the prompt too long.", "Compact the conversation, or raise --context-length."
    message = error.message[:LONGEST_NOTICE]
    if error.status == HTTPStatus.NOT_FOUND and _MISSING_MODEL.match(message):
        return "Ollama says: model not found.", "Check the name with `ollama list`, or get it with `ollama pull`."
    for words, fix in _KNOWN_WORDS.items():
        if found := re.search(words, message):
            return f"Ollama says: {found[0]}.", fix
    return None


def _without_quotes(message: str) -> str:
    """Drop the quoted part of one of our errors, which came from a client or a model."""
    if opening := _OPENING_QUOTE.search(message):
        closing = message.rfind(opening[0], opening.end())
        rest = message[closing + 1 :] if closing >= 0 else ""
        message = f"{message[: opening.start()]}…{_OPENING_QUOTE.split(rest, 1)[0]}"
    return message[:LONGEST_NOTICE]


def _as_sentence(text: str) -> str:
    return text if text.endswith(".") else f"{text}."
