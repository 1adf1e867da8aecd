"""Which rendered prompts are worth keeping, and under what key."""

import hashlib

from versus_proxy.chat import Chat, to_json

KEY_LENGTH = 32
KEPT_RENDERINGS = 32
# The sample conversation and a chat's frame repeat from turn to turn; whole histories don't.
KEPT_MESSAGES = 15
KEPT_MESSAGE_BYTES = 2048

RUNNER_FIELDS = ("model", "runner", "options", "keep_alive", "shift")
_NOT_IN_THE_PROMPT = (*RUNNER_FIELDS, "stream", "truncate", "_debug_render_only")


def render_key(chat: Chat) -> str:
    """Names all of a request that shapes its prompt. Recordings store renderings under it."""
    shaping = {key: value for key, value in chat.body.items() if key not in _NOT_IN_THE_PROMPT}
    return hashlib.sha256(to_json(shaping)).hexdigest()[:KEY_LENGTH]


def is_small(chat: Chat) -> bool:
    return len(chat.messages) <= KEPT_MESSAGES and len(to_json(chat.messages)) <= KEPT_MESSAGE_BYTES
