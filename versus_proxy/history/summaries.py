"""Recognises a client's request for a summary of its history, and that summary when it comes back."""

import re

from versus_proxy.chat import Message
from versus_proxy.chat.messages import SYSTEM_ROLES
from versus_proxy.history.wordings import is_ours, unwrap

MESSAGES_BEFORE_A_SUMMARY = 6
# For a client that leaves the wording to the server.
OUR_REQUEST = (
    "Write the summary from which you will carry on when this conversation is taken away. "
    "Give my requests in my words, what was decided, the files changed, what failed, and what is left to do."
)
OUR_SUMMARY = "Context summary:"

_SYSTEM_PROMPTS = ("Summarize the provided coding session", "You are a context summarization agent")
_WHOLE_HISTORY = ("Here is the conversation so far:\n\n<conversation>", "Summarize this session for continuation")
_REQUESTS = (
    OUR_REQUEST,
    "CRITICAL: Respond with TEXT ONLY",
    "You are the component that summarizes",
    "First, reason in your <analysis> block. Then, produce the <state_snapshot>",
    "Please provide a concise summary of our conversation so far, capturing",
    "You are performing a CONTEXT CHECKPOINT COMPACTION",
    "The conversation has grown too large for the context window and must be compacted now",
    "Summarize the conversation history so far, paying special attention",
)
_ASKS_FOR_OWN_SUMMARY = "What did we do so far?"
_SUMMARY = re.compile(
    r"\s*(?:This session is being continued from|<state_snapshot>|Context summary:|<conversation-summary>"
    r"|Another language model started to solve)"
)


def asks_for_summary(messages: list[Message]) -> bool:
    # A client may put a system message of its own after the request.
    latest = [message for message in messages[-2:] if message.get("role") not in SYSTEM_ROLES][-1:]
    return sends_transcript(messages) or any(_typed(message).startswith(_REQUESTS) for message in latest)


def sends_transcript(messages: list[Message]) -> bool:
    """True if the last message asks for a summary, and holds the whole history as its text."""
    if not messages or messages[-1].get("role") != "user":
        return False
    if any(message.get("role") == "assistant" for message in messages):
        return False
    first = messages[0]
    if first.get("role") == "system" and first.get("content", "").startswith(_SYSTEM_PROMPTS):
        return True
    return messages[-1].get("content", "").startswith(_WHOLE_HISTORY)


def opens_with_summary(messages: list[Message]) -> bool:
    opening = messages[:MESSAGES_BEFORE_A_SUMMARY]
    return place_of_own_summary(opening) is not None or any(_SUMMARY.match(_typed(message)) for message in opening)


def place_of_own_summary(messages: list[Message]) -> int | None:
    """Find a summary that stands as the model's first reply, as Continue and OpenCode send it."""
    for position, message in enumerate(messages):
        if message.get("role") == "assistant":
            return None if message.get("tool_calls") else position
        typed = _typed(message)
        if typed not in ("", _ASKS_FOR_OWN_SUMMARY) and not is_ours(typed):
            break
    return None


def _typed(message: Message) -> str:
    return unwrap(message.get("content", "")).text if message.get("role") == "user" else ""
