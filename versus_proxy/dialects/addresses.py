"""Finds which dialect a path speaks, however the path is spelt."""

import posixpath
import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

from versus_proxy.chat import Json
from versus_proxy.dialects.anthropic import Anthropic
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import NativeChat, NativeGenerate
from versus_proxy.dialects.openai_chat import OpenAIChat, OpenAICompletion
from versus_proxy.dialects.responses import Compaction, Responses

DIALECTS: dict[str, type[Dialect]] = {
    "/api/chat": NativeChat,
    "/api/generate": NativeGenerate,
    "/v1/chat/completions": OpenAIChat,
    "/v1/completions": OpenAICompletion,
    "/v1/responses": Responses,
    "/v1/responses/compact": Compaction,
    "/v1/messages": Anthropic,
    "/chat/completions": OpenAIChat,
    "/responses": Responses,
}
BY_NAME = {dialect.name: dialect for dialect in DIALECTS.values()}


@dataclass(frozen=True, slots=True)
class Address:
    profile: str | None
    # The path and query for Ollama, as the client spelt them.
    target: str
    # The widest reading of the path, so that no spelling that Ollama or a gateway accepts avoids the guard.
    route: str

    @classmethod
    def of(cls, path_and_query: str) -> Self:
        prefix = re.match(r"/+p/([^/?]+)/*", path_and_query)
        target = "/" + path_and_query[prefix.end() :] if prefix else path_and_query
        route = posixpath.normpath("/" + unquote(target.partition("?")[0]).lstrip("/")).lower()
        return cls(unquote(prefix[1]) if prefix else None, target, route)

    def dialect(self) -> Dialect:
        """Make the route's dialect. A route that isn't a chat gets the one whose errors its clients can read."""
        if self.route.startswith("/v1/messages"):
            return Anthropic()
        return DIALECTS.get(self.route, OpenAIChat if self.route.startswith("/v1/") else NativeChat)()


def guess_dialect(body: Json) -> Dialect:
    """Guess the dialect from a body's shape, for a request that comes without its route."""

    def objects(value: object) -> list[Json]:
        return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []

    if "input" in body:
        return Responses()
    if "prompt" in body:
        return OpenAICompletion() if "max_tokens" in body else NativeGenerate()
    messages, tools = objects(body.get("messages")), objects(body.get("tools"))
    blocks = {str(block.get("type")) for message in messages for block in objects(message.get("content"))}
    anthropic_blocks = {"tool_use", "tool_result", "thinking", "image", "document"}
    if "system" in body or blocks & anthropic_blocks or any("name" in tool for tool in tools):
        return Anthropic()
    calls = [call.get("function") for message in messages for call in objects(message.get("tool_calls"))]
    text_arguments = any(isinstance(call.get("arguments"), str) for call in objects(calls))
    openai_fields = {
        "max_tokens",
        "max_completion_tokens",
        "stream_options",
        "tool_choice",
        "response_format",
        "num_ctx",
    }
    return OpenAIChat() if blocks or text_arguments or openai_fields & body.keys() else NativeChat()
