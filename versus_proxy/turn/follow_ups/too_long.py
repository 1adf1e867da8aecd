"""The follow-up for a prompt that Ollama rejected as too long."""

from collections.abc import Sequence

from versus_proxy.chat import Chat
from versus_proxy.guard.decisions import Fitted, Refusal, Rejection
from versus_proxy.guard.guard import Guard
from versus_proxy.turn.attempt import Attempt
from versus_proxy.upstream.protocol import Upstream


async def after_rejection(guard: Guard[Upstream], chat: Chat, attempts: Sequence[Attempt]) -> Fitted | Refusal:
    """The same chat again. Shown the rejections, the guard fits it more tightly or refuses it."""
    rejections = [Rejection(attempt.fitted, attempt.too_long) for attempt in attempts if attempt.too_long]
    return await guard.fit(chat, rejections)
