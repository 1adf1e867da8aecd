"""Tells from a request which client sent it, for which conversation, and what for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from versus_proxy.chat import Chat, Message

# A side request is one that a client makes beside a conversation, such as for its title.
Purpose = Literal["turn", "summary", "side"]

UNKNOWN_CLIENT = "unknown"
# Cues stand near the start or the end of a text, so no more of a long one is searched.
SEARCHED_CHARACTERS = 40_000
MESSAGES_BEFORE_A_SUMMARY = 6

_BY_USER_AGENT = {
    "claude-cli/": "Claude Code",
    "qwencode/": "Qwen Code",
    "opencode/": "OpenCode",
    "codex": "Codex",
    "githubcopilotchat/": "VS Code",
}
# These send the User-Agent of a library.
_BY_SYSTEM_PROMPT = {
    "You are Cline": "Cline",
    "Summarize the provided coding session": "Cline",
    "You are an agent in the Continue CLI": "Continue",
    "Act as an expert": "Aider",
}
_VSCODE_OPTIONS = ("_conversationId", "_capturingTokenCorrelationId")
_ID_HEADERS = ("X-Claude-Code-Session-Id", "X-Opencode-Session-Id", "Session-Id", "Session_id", "X-Session-Id")
_PRODUCT = re.compile(r"[\w.-]{1,40}")

_SIDE_PROMPTS = ("You are a title generator",)
_SUMMARY_PROMPTS = ("Summarize the provided coding session", "You are a context summarization agent")
_SUMMARY_REQUESTS = (
    "CRITICAL: Respond with TEXT ONLY",
    "You are the component that summarizes",
    "provide a concise summary of our conversation",
    "CONTEXT CHECKPOINT COMPACTION",
    "must be compacted now",
    "Summarize the conversation history so far",
)
_SUMMARIES = (
    "This session is being continued from",
    "<state_snapshot>",
    "Context summary:",
    "What did we do so far?",
    "Another language model started to solve",
    "<conversation-summary>",
)


@dataclass(frozen=True, slots=True)
class Caller:
    """Who sent a request."""

    name: str
    # A hash of the client's own id for the conversation, if it sends one.
    conversation_id: int | None = None


def caller_of(headers: Mapping[str, str], chat: Chat | None) -> Caller:
    given = chat.options.get("_conversationId") if chat else None
    for header in _ID_HEADERS:
        given = given or headers.get(header)
    return Caller(_client_name(headers.get("User-Agent", ""), chat), hash(str(given)) if given else None)


def purpose_of(chat: Chat) -> Purpose:
    system = _system_prompt(chat)
    if system.startswith(_SIDE_PROMPTS):
        return "side"
    if system.startswith(_SUMMARY_PROMPTS):
        return "summary"
    # A client may put a system message of its own after the request.
    latest = [message for message in chat.messages[-2:] if message.get("role") != "system"][-1:]
    return "summary" if any(_user_says(message, _SUMMARY_REQUESTS) for message in latest) else "turn"


def opens_with_summary(chat: Chat) -> bool:
    """Whether a summary stands in for the earlier part of the history."""
    opening = [message for message in chat.messages[:MESSAGES_BEFORE_A_SUMMARY] if message.get("role") != "system"]
    # Continue puts its summary in the model's mouth, with nothing before it.
    if opening and opening[0].get("role") == "assistant":
        return True
    return any(_user_says(message, _SUMMARIES) for message in opening)


def _client_name(user_agent: str, chat: Chat | None) -> str:
    for opening, name in _BY_USER_AGENT.items():
        if user_agent.lower().startswith(opening):
            return name
    if chat and any(option in chat.options for option in _VSCODE_OPTIONS):
        return "VS Code"
    for opening, name in _BY_SYSTEM_PROMPT.items():
        if chat and _system_prompt(chat).startswith(opening):
            return name
    product = _PRODUCT.match(user_agent)
    return product[0] if product else UNKNOWN_CLIENT


def _system_prompt(chat: Chat) -> str:
    first = chat.messages[0] if chat.messages else {}
    return first.get("content", "") if first.get("role") == "system" else ""


def _user_says(message: Message, cues: tuple[str, ...]) -> bool:
    if message.get("role") != "user":
        return False
    text = message.get("content", "")
    if len(text) > 2 * SEARCHED_CHARACTERS:
        text = text[:SEARCHED_CHARACTERS] + text[-SEARCHED_CHARACTERS:]
    return any(cue in text for cue in cues)
