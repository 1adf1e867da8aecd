"""Tells the blocks that a client puts around a message from the message itself."""

import re
from typing import NamedTuple

from versus_proxy.chat.messages import REMINDER_TAG

# What a client says of its surroundings. No call can fetch it again.
CONTEXT_TAGS = (
    *(REMINDER_TAG, "environment_context", "environment_info", "workspace_info", "skill"),
    *("userMemory", "sessionMemory", "repoMemory"),
)
_COMMON_TAGS = (*CONTEXT_TAGS, "environment_details", "turn_aborted")
# People use such tags in their own prompts, so they are VS Code's only beside its <userRequest>.
_VSCODE_TAGS = (*_COMMON_TAGS, "attachments", "context", "editorContext", "reminderInstructions")

_OPENING_TAG = re.compile(r"\s*<(\w[\w-]*)>")


class Unwrapped(NamedTuple):
    text: str
    # Each with its tags.
    blocks: tuple[str, ...] = ()


def unwrap(text: str, tags: tuple[str, ...] | None = None) -> Unwrapped:
    """Take the blocks off both ends. One in the midst of a text is part of it."""
    if "</" not in text:
        return Unwrapped(text)
    tags = tags or (_VSCODE_TAGS if "<userRequest>" in text else _COMMON_TAGS)
    after: list[str] = []
    end = len(text)
    while block := _block_before(text, end, tags):
        after.append(text[block])
        end = block.start
    before: list[str] = []
    start = 0
    while block := _block_after(text, start, end, tags):
        before.append(text[block])
        start = block.stop
    if not before and not after:
        return Unwrapped(text)
    return Unwrapped(text[start:end].strip(), (*before, *reversed(after)))


def _block_after(text: str, start: int, end: int, tags: tuple[str, ...]) -> slice | None:
    opening = _OPENING_TAG.match(text, start, end)
    if not opening or opening[1] not in tags:
        return None
    closing_tag = f"</{opening[1]}>"
    closing = text.find(closing_tag, opening.end(), end)
    return slice(opening.start(1) - 1, closing + len(closing_tag)) if closing >= 0 else None


def _block_before(text: str, end: int, tags: tuple[str, ...]) -> slice | None:
    while end and text[end - 1].isspace():
        end -= 1
    tag = next((tag for tag in tags if text.endswith(f"</{tag}>", 0, end)), None)
    if tag is None:
        return None
    opening_tag = f"<{tag}>"
    closing = end - len(f"</{tag}>")
    earliest = max(0, text.rfind(f"</{tag}>", 0, closing))
    start = closing
    while (start := text.rfind(opening_tag, earliest, start)) >= 0:
        if not _is_in_a_sentence(text, start, opening_tag):
            return slice(start, end)
    return None


def _is_in_a_sentence(text: str, start: int, tag: str) -> bool:
    """A client puts no space or quote before its block, or else it breaks the line after the tag."""
    return text.endswith((" ", "`", '"', "'"), 0, start) and not text.startswith(f"{tag}\n", start)
