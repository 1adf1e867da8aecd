"""After each generation: whether the turn needs another, and what to send then."""

from collections.abc import Callable, Sequence

from versus_proxy.chat import Chat
from versus_proxy.turn.attempt import Attempt
from versus_proxy.turn.too_long import after_rejection

# Takes the client's chat and the generations so far. Returns the next chat, or None if it sees no need for one.
FollowUp = Callable[[Chat, Sequence[Attempt]], Chat | None]

FOLLOW_UPS: tuple[FollowUp, ...] = (after_rejection,)


def follow_up(chat: Chat, attempts: Sequence[Attempt]) -> Chat | None:
    for next_chat_from in FOLLOW_UPS:
        if next_chat := next_chat_from(chat, attempts):
            return next_chat
    return None
