"""The follow-up for a prompt that Ollama rejected as too long."""

from collections.abc import Sequence

from versus_proxy.chat import Chat
from versus_proxy.guard.decisions import Rejection
from versus_proxy.turn.attempt import Attempt


def after_rejection(chat: Chat, attempts: Sequence[Attempt]) -> Chat | None:
    """The same chat again. Shown the rejections, the guard fits it more tightly or refuses it."""
    return chat if attempts[-1].too_long else None


def rejections(attempts: Sequence[Attempt]) -> list[Rejection]:
    return [Rejection(attempt.fitted, attempt.too_long) for attempt in attempts if attempt.too_long]
