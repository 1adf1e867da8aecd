"""With thinking off, a model may think anyway, and close a tag that it never opened."""

import re

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Event, Text, Thinking, joined
from versus_proxy.turn.calls.prose import Prose

CLOSING_TAG = "</think>"

_THOUGHT = re.compile(rf"(.*?){CLOSING_TAG}[ \t]*(?:\n\s*|\Z)", re.DOTALL)


def with_thought_moved(events: list[Event], chat: Chat) -> list[Event] | None:
    """A whole reply with that thought as its thinking. None if it has none."""
    said = joined(events)
    found = _THOUGHT.match(said.text) if CLOSING_TAG in said.text and not said.thinking else None
    if not found or chat.route != "chat" or not _is_a_thought(found[1], chat):
        return None
    answer = said.text[found.end() :]
    if not (answer or said.calls):
        return None
    others = [event for event in events if not isinstance(event, Text)]
    return [Thinking(found[1].strip()), Text(answer), *others]


def _is_a_thought(before: str, chat: Chat) -> bool:
    """As against text about the tag."""
    if "<think>" in before or CLOSING_TAG in before or before.rstrip().endswith(":"):
        return False
    if any(
        CLOSING_TAG in message.get("content", "") for message in chat.messages if message.get("role") != "assistant"
    ):
        return False
    prose = Prose()
    prose.add(before)
    return not (prose.in_code() or prose.is_mid_sentence())
