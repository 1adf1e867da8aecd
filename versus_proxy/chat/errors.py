"""The one error that every dialect can express."""


class ProxyError(Exception):
    """A failure to show the client, in its own dialect."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
