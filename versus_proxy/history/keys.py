"""Hashes by which a message or a prefix is known when it comes again. They hold no text, and last for one process."""

import marshal

from versus_proxy.chat import Chat, Message, Tool, call_arguments, tool_name

# marshal is several times faster than repr, and this version of it writes equal values the same way.
_WITHOUT_REFERENCES = 2


def message_key(message: Message) -> int:
    """Hash a message without its ids and thinking, which clients change or drop when they send it again."""
    key = hash((message.get("role"), message.get("content", "")))
    for call in message.get("tool_calls", ()):
        texts = [value for value in call_arguments(call).values() if isinstance(value, str)]
        key = hash((key, tool_name(call), *texts))
    return key


def prefix_keys(chat: Chat, model_key: str) -> list[int]:
    """Hash each prefix of the history, together with all else that shapes its rendering."""
    shape = {name: chat.body.get(name) for name in ("think", "tools", "raw", "context", "chat_template_kwargs")}
    key = hash((model_key, chat.route, _hashable(shape)))
    keys = []
    for message in chat.messages:
        key = hash((key, *map(_hashable, message.values())))
        keys.append(key)
    return keys


def tools_key(tools: list[Tool]) -> int:
    return hash(_hashable(tools))


def _hashable(value: object) -> str | bytes:
    if type(value) is str:
        return value
    return marshal.dumps(value, _WITHOUT_REFERENCES)  # type: ignore[arg-type]
