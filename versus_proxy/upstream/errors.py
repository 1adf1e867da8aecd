"""The ways in which an upstream fails."""

from versus_proxy.chat import ProxyError


class UpstreamError(ProxyError):
    """An error that the upstream itself answered with."""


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
