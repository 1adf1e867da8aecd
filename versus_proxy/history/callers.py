"""Tells from a request which client sent it, for which conversation, and what for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from versus_proxy.chat import Chat
from versus_proxy.history.summaries import asks_for_summary, opens_with_summary

# A side request is one that a client makes beside a conversation, such as for its title.
Purpose = Literal["turn", "summary", "side"]

UNKNOWN_CLIENT = "unknown"

_BY_USER_AGENT = {
    "claude-cli/": "Claude Code",
    "qwencode/": "Qwen Code",
    "opencode/": "OpenCode",
    "codex": "Codex",
    "githubcopilotchat/": "VS Code",
}
# These clients send the User-Agent of a library.
_BY_SYSTEM_PROMPT = {
    "You are Cline": "Cline",
    "Summarize the provided coding session": "Cline",
    "You are an agent in the Continue CLI": "Continue",
    "Act as an expert": "Aider",
}
_VSCODE_OPTIONS = ("_conversationId", "_capturingTokenCorrelationId")
_ID_HEADERS = ("X-Claude-Code-Session-Id", "X-Opencode-Session-Id", "Session-Id", "Session_id", "X-Session-Id")
_AGENT_HEADER = "X-Claude-Code-Agent-Id"
_PRODUCT = re.compile(r"[\w.-]{1,40}")

_SIDE_PROMPTS = ("You are a title generator",)
_SIDE_REQUESTS = ("Generate a concise, single-line task title",)


@dataclass(frozen=True, slots=True)
class Caller:
    """Who sent a request."""

    name: str
    # A hash of the client's own id for the conversation, if it sends one.
    conversation_id: int | None = None
    # A hash of its id for a subagent of that conversation.
    agent_id: int | None = None


@dataclass(frozen=True, slots=True)
class Origin:
    """Who sent a request, and what for."""

    caller: Caller
    purpose: Purpose = "turn"
    # The client has replaced the start of its history with a summary.
    opens_with_summary: bool = False


def origin_of(headers: Mapping[str, str], chat: Chat | None) -> Origin:
    """Identify a request's sender and purpose. Slow on a chat with large messages."""
    caller = caller_of(headers, chat)
    return Origin(caller, _purpose_of(chat), opens_with_summary(chat.messages)) if chat else Origin(caller)


def caller_of(headers: Mapping[str, str], chat: Chat | None) -> Caller:
    given = chat.options.get("_conversationId") if chat else None
    for header in _ID_HEADERS:
        given = given or headers.get(header)
    ids = [hash(str(one)) if one else None for one in (given, headers.get(_AGENT_HEADER))]
    return Caller(_client_name(headers.get("User-Agent", ""), chat), *ids)


def _purpose_of(chat: Chat) -> Purpose:
    latest = chat.messages[-1].get("content", "") if chat.messages else ""
    if _system_prompt(chat).startswith(_SIDE_PROMPTS) or latest.startswith(_SIDE_REQUESTS):
        return "side"
    return "summary" if asks_for_summary(chat.messages) else "turn"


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
