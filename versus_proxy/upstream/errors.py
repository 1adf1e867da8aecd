"""The ways in which an upstream fails."""

from versus_proxy.chat import ProxyError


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
