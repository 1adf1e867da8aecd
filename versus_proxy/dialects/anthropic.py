"""Anthropic's Messages API."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from versus_proxy.chat import Call, Chat, Json, Message, ProxyError, Tool
from versus_proxy.chat.events import Event, Finished, Said, joined
from versus_proxy.chat.messages import ERROR_FLAG, WEB_SEARCH, loaded_note, without_billing_line
from versus_proxy.chat.wire import Kind, expect, fields
from versus_proxy.dialects.translation import (
    NOTHING_STORED,
    Content,
    Translation,
    calls_of,
    debug_info,
    end_of,
    error_type,
    image_data,
    json_text,
    kept_apart,
    left_out_marker,
    native_call,
    native_message,
    native_tool,
    new_id,
    other_keys,
    output_format,
    role_of,
    sse,
    token_counts,
    web_search_tool,
)

_BLOCK: dict[str, Kind] = {"source": object, "input": object, "content": object}
_BLOCK |= dict.fromkeys(("type", "text", "thinking", "id", "name", "tool_use_id", "tool_name"), str)
_VERSION = re.compile(r"_\d{8}\Z")
_CLIENTS_SEARCH = "ToolSearch"

_REQUEST: dict[str, Kind] = {"messages": list, "system": (str, list), "max_tokens": int, "stop_sequences": list}
_REQUEST |= dict.fromkeys(("thinking", "output_config", "output_format"), dict)
# As Ollama's own route has it.
_EFFORTS = {"xhigh": "high"}
_ERRORS = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}
_ERRORS |= {429: "rate_limit_error", 503: "overloaded_error"}


@dataclass(slots=True)
class _Content(Content):
    """Anthropic also has thoughts, calls and results as blocks."""

    thinking: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)

    def message(self, role: str, **more: object) -> Message:
        return Content.message(self, role, **more, thinking=kept_apart(self.thinking), tool_calls=self.calls)


def read_messages(request: Json, left_out: list[str]) -> list[Message]:
    instructions = _read(request.get("system"), left_out, "system")
    instructions.texts = [text and without_billing_line(text) for text in instructions.texts]
    system = instructions.message("system")
    messages = [system] if system["content"] else []
    for i, given in enumerate(request.get("messages", ())):
        where = f"messages[{i}]"
        message = fields(given, {"role": str, "content": (str, list)}, where)
        role = role_of(message, where)
        left_out += other_keys(message, ("role", "content"))
        content = _read(message.get("content"), left_out, f"{where}.content", is_models=role == "assistant")
        said = [content.message(role)] if content.message(role) != native_message(role, "") else []
        messages += content.results + said if role == "user" else said + content.results
    return messages


def read_tools(request: Json, left_out: list[str]) -> list[Tool]:
    """Read the tools. A deferred tool is included only once a search has found it."""
    kinds: dict[str, Kind] = {"type": str, "name": str, "description": object, "input_schema": object}
    given = {f"tools[{i}]": tool for i, tool in enumerate(request.get("tools", ()))}
    tools = {where: fields(tool, kinds, where) for where, tool in given.items()}
    hosted = [where for where, tool in tools.items() if _is_anthropics_own(tool)]
    left_out += [_VERSION.sub("", tools[where]["type"]) for where in hosted]
    left_out += ["strict" for tool in tools.values() if tool.get("strict")]
    can_load = any(tool.get("name") == _CLIENTS_SEARCH for tool in tools.values())
    deferred = [where for where, tool in tools.items() if can_load and tool.get("defer_loading")]
    found = set(_tools_named_in([request.get("tool_choice"), *request.get("messages", ())])) if deferred else set()
    hidden = {*hosted, *(where for where in deferred if tools[where].get("name") not in found)}
    return [_tool(tool, where) for where, tool in tools.items() if where not in hidden]


def _is_anthropics_own(tool: Json) -> bool:
    """True for a tool that only Anthropic can run, or whose schema only its models know."""
    kind = tool.get("type", "custom")
    return kind not in ("custom", "function") and not kind.startswith(WEB_SEARCH) and "input_schema" not in tool


def _tools_named_in(blocks: object) -> Iterator[str]:
    for block in blocks if isinstance(blocks, list) else ():
        match block:
            case {"type": "tool_reference", "tool_name": str(name)} | {"type": "tool_use" | "tool", "name": str(name)}:
                yield name
            case {"content": inner}:
                yield from _tools_named_in(inner)


def _tool(tool: Json, where: str) -> Tool:
    if tool.get("type", "").startswith(WEB_SEARCH):
        return web_search_tool()
    name = expect(tool.get("name"), str, f"{where}.name")
    return native_tool(name, tool.get("description"), tool.get("input_schema"))


def _read(given: object, left_out: list[str], where: str, *, is_models: bool = False) -> _Content:
    if isinstance(given, str):
        return _Content([given])
    content = _Content()
    for i, one in enumerate(expect(given or [], list, where)):
        here = f"{where}[{i}]"
        match block := fields(one, _BLOCK, here):
            case {"type": "text"}:
                content.texts.append(block.get("text", ""))
            case {"type": "document", "source": {"type": "text", "data": str(text)}}:
                _add_quoted(content, _heading(block), _Content([text]))
            case {"type": "document", "source": {"type": "content", "content": inner}}:
                _add_quoted(content, _heading(block), _read(inner, left_out, f"{here}.source.content"))
            case {"type": "search_result"}:
                heading = f"{block.get('title')} ({block.get('source')})"
                _add_quoted(content, heading, _read(block.get("content"), left_out, f"{here}.content"))
            case {"type": "compaction"}:
                _add_quoted(content, None, _read(block.get("content"), left_out, f"{here}.content"))
            case {"type": "tool_reference", "tool_name": name}:
                content.texts.append(loaded_note(name))
            case {"type": "thinking" | "redacted_thinking"}:
                content.thinking.append(block.get("thinking", ""))
            case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
                content.add_image(data)
            case {"type": "image", "source": {"type": "url", "url": url}}:
                content.add_image(image_data(url, f"{here}.source.url"))
            case {"type": "image"}:
                raise ProxyError(f"{here}.source must be base64 data; this server stores no files")
            case {"type": "tool_use" | "server_tool_use"}:
                name = expect(block.get("name"), str, f"{here}.name")
                content.calls.append(native_call(block.get("id"), name, block.get("input"), f"{here}.input"))
            case {"type": "tool_result"}:
                result = _read(block.get("content"), left_out, f"{here}.content")
                if block.get("is_error") is True:
                    result.texts.insert(0, ERROR_FLAG)
                content.results.append(result.message("tool", tool_call_id=block.get("tool_use_id")))
            case {"type": "web_search_tool_result"}:
                found = _search_results(block.get("content"))
                content.results.append(native_message("tool", found, tool_call_id=block.get("tool_use_id")))
            case _:
                kind = expect(block.get("type"), str, f"{here}.type")
                left_out.append(kind)
                if not is_models:
                    content.texts.append(left_out_marker(f"{kind} block"))
    return content


def _heading(document: Json) -> str:
    return "\n".join(str(document[key]) for key in ("title", "context") if document.get(key))


def _add_quoted(content: _Content, heading: object, inner: _Content) -> None:
    content.texts += [f"{heading}\n"] if heading else []
    content.texts += [text and f"{text}\n" for text in inner.texts]
    content.images += inner.images


def _search_results(found: object) -> str:
    if isinstance(found, list):
        return "".join(f"- {hit.get('title')}: {hit.get('url')}\n" for hit in found if isinstance(hit, dict))
    return found if isinstance(found, str) else json_text(found)


class Anthropic(Translation):
    name = "anthropic"
    ignored = (
        *("billing_policy", "cache_control", "container", "context_management", "diagnostics", "fallback_credit_token"),
        *("fallbacks", "inference_geo", "mcp_servers", "metadata", "resumption", "server_timeout_minutes"),
        *("service_tier", "speed"),
    )
    refused = MappingProxyType({"thread": NOTHING_STORED, "compaction": "only Anthropic writes such summaries"})

    def __init__(self) -> None:
        super().__init__()
        self._id = new_id("msg_")
        self._started = False
        self._open_block: str | None = None
        self._index = -1
        self._called = False

    def decode(self, body: Json) -> Chat:
        request = self.read(body, _REQUEST)
        if request.get("max_tokens", 0) < 0:
            raise ProxyError("max_tokens must not be negative")
        config = self.section("output_config", {"effort": str, "format": dict})
        thinking = self.section("thinking", {"type": str, "budget_tokens": int})
        if thinking.get("budget_tokens", 0) < 0:
            raise ProxyError("thinking.budget_tokens must be positive")
        switch = thinking.get("type", "adaptive")
        if switch not in ("enabled", "disabled", "adaptive"):
            self.left_out.append("thinking.type")
        effort = config.get("effort", "").lower() or None
        # Ollama would take a limit of 0 for none.
        limit = 1 if self._wants_no_reply else request.get("max_tokens")
        chat = self.chat(
            read_messages(request, self.left_out),
            {"num_predict": limit, "stop": request.get("stop_sequences")},
            tools=read_tools(request, self.left_out),
            format=output_format(
                config.get("format") or request.get("output_format"), "output_config.format", self.left_out
            ),
            think={"enabled": True, "disabled": False}.get(switch, _EFFORTS.get(effort or "", effort)),
        )
        has_hosted_tools = any(_is_anthropics_own(fields(tool, {"type": str}, "")) for tool in request.get("tools", ()))
        chat = replace(chat, needs_translation=has_hosted_tools or self._wants_no_reply)
        return replace(chat, thinking_budget=thinking.get("budget_tokens"), effort=effort)

    @property
    def _wants_no_reply(self) -> bool:
        """True if the client only wants its prompt to be read, and so cached."""
        return self.request.get("max_tokens") == 0

    def encode_events(self, events: Sequence[Event]) -> bytes:
        said = joined(events)
        out = self._start()
        for block in self._blocks(said):
            out += self._stream_block(block)
        if said.finished:
            ending = {"type": "message_delta", "delta": self._stop(said.finished), "usage": _usage(said.finished)}
            out += [*self._close(), ending, {"type": "message_stop"}]
        return b"".join(map(sse, out))

    def encode_reply(self, events: Sequence[Event]) -> Json:
        said = joined(events)
        finished = end_of(said)
        return self._message(self._blocks(said), _usage(finished)) | self._stop(finished) | debug_info(finished)

    def encode_error(self, error: ProxyError) -> Json:
        kind = error_type(error, _ERRORS)
        code = {"code": error.code} if error.code else {}
        return {"type": "error", "error": {"type": kind, "message": error.message} | code}

    def encode_stream_error(self, error: ProxyError) -> bytes:
        return sse(self.encode_error(error))

    def keep_alive(self) -> bytes:
        events = [*self._start(), {"type": "ping"}]
        # Anthropic's SDKs hide pings from the client's own idle timer. An empty block can't be opened just for that.
        if kind := self._open_block:
            events.append(self._delta({"type": f"{kind}_delta", kind: ""}))
        return b"".join(map(sse, events))

    def _stream_block(self, block: Json) -> list[Json]:
        kind = block["type"]
        if kind == "tool_use":
            opening = self._switch_to(block | {"input": {}})
            delta = self._delta({"type": "input_json_delta", "partial_json": json_text(block["input"])})
            # Clients run a call when its block ends.
            return [*opening, delta, *self._close()]
        opening = self._switch_to(block | {kind: ""}) if kind != self._open_block else []
        return [*opening, self._delta({"type": f"{kind}_delta", kind: block[kind]})]

    def _delta(self, delta: Json) -> Json:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def _blocks(self, said: Said) -> list[Json]:
        blocks: list[Json] = []
        if self._wants_no_reply:
            return blocks
        if said.thinking:
            blocks.append({"type": "thinking", "thinking": said.thinking, "signature": ""})
        if said.text:
            blocks.append({"type": "text", "text": said.text})
        for call_id, name, arguments in calls_of(said):
            blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
            self._called = True
        return blocks

    def _start(self) -> list[Json]:
        if self._started:
            return []
        self._started = True
        message = self._message([], _usage(Finished(None, self._prompt_tokens())))
        return [{"type": "message_start", "message": message | {"stop_reason": None, "stop_sequence": None}}]

    def _switch_to(self, block: Json) -> list[Json]:
        closing = self._close()
        self._open_block = block["type"]
        self._index += 1
        return [*closing, {"type": "content_block_start", "index": self._index, "content_block": block}]

    def _close(self) -> list[Json]:
        if not self._open_block:
            return []
        self._open_block = None
        return [{"type": "content_block_stop", "index": self._index}]

    def _stop(self, finished: Finished) -> Json:
        if self._called:
            reason = "tool_use"
        elif finished.reason == "length" or self._wants_no_reply:
            reason = "max_tokens"
        else:
            reason = "stop_sequence" if finished.stop_sequence else "end_turn"
        return {"stop_reason": reason, "stop_sequence": finished.stop_sequence if reason == "stop_sequence" else None}

    def _message(self, content: list[Json], usage: Json) -> Json:
        identity = {"id": self._id, "type": "message", "role": "assistant", "model": self.request["model"]}
        return identity | {"content": content, "usage": usage}


def _usage(finished: Finished) -> Json:
    prompt, reply = token_counts(finished)
    if finished.cached_tokens is None:
        return {"input_tokens": prompt, "output_tokens": reply}
    # Anthropic's input tokens are only those that were not cached; clients add the two.
    cached = min(finished.cached_tokens, prompt)
    return {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": reply}
