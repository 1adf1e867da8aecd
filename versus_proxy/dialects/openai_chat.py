"""OpenAI's `/v1/chat/completions` and `/v1/completions`."""

import time
from collections.abc import Sequence
from dataclasses import replace

from versus_proxy.chat import Call, Chat, Json, Message, ProxyError, tool_name
from versus_proxy.chat.events import Event, Finished, Said, joined
from versus_proxy.chat.messages import as_continuation
from versus_proxy.chat.wire import Kind, expect, fields
from versus_proxy.dialects.native import checked_generate
from versus_proxy.dialects.translation import (
    Translation,
    calls_of,
    debug_info,
    end_of,
    free_text,
    free_text_tool,
    image_data,
    json_text,
    left_out_marker,
    native_call,
    native_message,
    new_id,
    openai_error,
    output_format,
    role_of,
    sse,
    think_level,
    token_counts,
)

_COMPLETION: dict[str, Kind] = {"max_tokens": int, "n": int, "stream_options": dict}
_CHAT = _COMPLETION | {"messages": list, "max_completion_tokens": int, "response_format": dict}
_CHAT |= {"reasoning": dict, "reasoning_effort": str, "logprobs": bool, "top_logprobs": int}
_MESSAGE: dict[str, Kind] = {"content": (str, list), "tool_calls": list}
_MESSAGE |= dict.fromkeys(("role", "reasoning", "reasoning_content", "name", "tool_call_id"), str)


class OpenAIChat(Translation):
    name = "openai-chat"

    def __init__(self) -> None:
        super().__init__()
        self._id = new_id("chatcmpl-")
        self._created = int(time.time())
        self._role: Json = {"role": "assistant"}
        self._calls = 0
        self._custom_tools: set[str] = set()

    def decode(self, body: Json) -> Chat:
        request = self.read(body, _CHAT)
        self._note_extra_choices()
        called: dict[str, str] = {}
        given = enumerate(request.get("messages", ()))
        effort = request.get("reasoning", {}).get("effort") or request.get("reasoning_effort")
        chat = self.chat(
            [part for i, message in given for part in _messages(message, called, self.left_out, f"messages[{i}]")],
            {"num_predict": request.get("max_completion_tokens", request.get("max_tokens"))},
            tools=[self._tool(tool, f"tools[{i}]") for i, tool in enumerate(request.get("tools", ()))],
            format=output_format(request.get("response_format"), "response_format"),
            think=think_level(effort, "reasoning_effort"),
            logprobs=request.get("logprobs"),
            top_logprobs=request.get("top_logprobs"),
        )
        return replace(chat, effort=effort)

    def encode_events(self, events: Sequence[Event]) -> bytes:
        said = joined(events)
        deltas: list[Json] = [{"content": ""} | self._thinking(said)] if said.thinking else []
        # VS Code drops the text of a delta that also has calls.
        if said.text:
            deltas.append({"content": said.text})
        if said.calls:
            deltas.append({"content": ""} | self._tool_calls(said))
        if not deltas and (self._role or said.logprobs):
            deltas.append({"content": ""})
        choices: list[Json] = [{"delta": delta, "finish_reason": None} for delta in deltas]
        if choices:
            choices[0] |= {"delta": self._role | deltas[0]} | _logprobs(said)
            self._role = {}
        if said.finished:
            choices.append({"delta": {}, "finish_reason": self._finish_reason(said.finished)})
        return self._stream("chat.completion.chunk", choices, said.finished)

    def encode_reply(self, events: Sequence[Event]) -> Json:
        said = joined(events)
        finished = end_of(said)
        message = {**native_message("assistant", said.text), **self._thinking(said), **self._tool_calls(said)}
        choice = {"message": message, "finish_reason": self._finish_reason(finished)}
        return self._whole("chat.completion", choice | _logprobs(said), finished)

    def encode_error(self, error: ProxyError) -> Json:
        return openai_error(error)

    def encode_stream_error(self, error: ProxyError) -> bytes:
        return sse(self.encode_error(error))

    def keep_alive(self) -> bytes:
        # Qwen Code's idle timer doesn't count comments.
        delta = self._role | {"content": ""}
        self._role = {}
        return self._stream("chat.completion.chunk", [{"delta": delta, "finish_reason": None}], None)

    def _tool(self, given: object, where: str) -> object:
        if not isinstance(given, dict) or given.get("type") != "custom":
            return given
        tool = fields(given.get("custom", given), {"name": str}, f"{where}.custom")
        name = expect(tool.get("name"), str, f"{where}.custom.name")
        self._custom_tools.add(name)
        return free_text_tool(name, tool, f"{where}.custom")

    def _note_extra_choices(self) -> None:
        if self.request.get("n", 1) > 1:
            self.left_out.append("n")

    def _thinking(self, said: Said) -> Json:
        # Servers differ on the field that holds the thinking.
        names = ("reasoning", "reasoning_content") if self._is_llama_server else ("reasoning",)
        return dict.fromkeys(names, said.thinking) if said.thinking else {}

    def _tool_calls(self, said: Said) -> Json:
        calls = []
        for call_id, name, arguments in calls_of(said):
            made = {"type": "function", "function": {"name": name, "arguments": json_text(arguments)}}
            if name in self._custom_tools:
                made = {"type": "custom", "custom": {"name": name, "input": free_text(arguments)}}
            calls.append({"id": call_id, "index": self._calls} | made)
            self._calls += 1
        return {"tool_calls": calls} if calls else {}

    def _finish_reason(self, finished: Finished) -> str:
        if finished.reason == "length":
            return "length"
        return "tool_calls" if self._calls else "stop"

    def _stream(self, kind: str, choices: list[Json], finished: Finished | None) -> bytes:
        chunks = [self._envelope(kind, [choice]) for choice in choices]
        if finished:
            if self.request.get("stream_options", {}).get("include_usage"):
                chunks.append(self._envelope(kind, []) | _usage(finished))
            chunks[-1] |= _timings(finished)
        return b"".join(map(sse, chunks)) + (b"data: [DONE]\n\n" if finished else b"")

    def _whole(self, kind: str, choice: Json, finished: Finished) -> Json:
        return self._envelope(kind, [choice]) | _usage(finished) | _timings(finished) | debug_info(finished)

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": self._id,
            "object": kind,
            "created": self._created,
            "model": self.request["model"],
            "system_fingerprint": "fp_ollama",
            "choices": [{"index": 0} | choice for choice in choices],
        }


class OpenAICompletion(OpenAIChat):
    name = "openai-completion"

    def decode(self, body: Json) -> Chat:
        request = self.read(body, _COMPLETION | {"prompt": str, "suffix": str, "logprobs": int})
        self._id = new_id("cmpl-")
        self._note_extra_choices()
        if not request.get("prompt"):
            raise ProxyError("prompt is required")
        logprobs = {"logprobs": True, "top_logprobs": request["logprobs"]} if "logprobs" in request else {}
        options = {"num_predict": request.get("max_tokens")}
        body = self.native(options, prompt=request["prompt"], suffix=request.get("suffix"), **logprobs)
        return self.marked(checked_generate(body))

    def encode_events(self, events: Sequence[Event]) -> bytes:
        said = joined(events)
        return self._stream("text_completion", [self._choice(said)], said.finished)

    def encode_reply(self, events: Sequence[Event]) -> Json:
        said = joined(events)
        finished = end_of(said)
        return self._whole("text_completion", self._choice(said), finished)

    def keep_alive(self) -> bytes:
        return self.encode_events([])

    def _choice(self, said: Said) -> Json:
        reason = self._finish_reason(said.finished) if said.finished else None
        choice: Json = {"text": said.text, "finish_reason": reason}
        if tokens := said.logprobs:
            choice["logprobs"] = {
                "tokens": [token["token"] for token in tokens],
                "token_logprobs": [token["logprob"] for token in tokens],
                "top_logprobs": [{t["token"]: t["logprob"] for t in token.get("top_logprobs", ())} for token in tokens],
            }
        return choice


def _messages(given: object, called: dict[str, str], left_out: list[str], where: str) -> list[Message]:
    """Like Ollama, make a message of each content part, so that the prompt is the same."""
    message = fields(given, _MESSAGE, where)
    role, content = role_of(message, where), message.get("content") or ""
    calls = [_call(call, f"{where}.tool_calls[{i}]") for i, call in enumerate(message.get("tool_calls", ()))]
    called |= {call["id"]: tool_name(call) for call in calls}
    call_id = message.get("tool_call_id", "")
    answer = (
        {"tool_call_id": call_id, "tool_name": message.get("name") or called.get(call_id)} if role == "tool" else {}
    )
    given_parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    parts = [_part(part, left_out, f"{where}.content[{i}]") for i, part in enumerate(given_parts)]
    first, *rest = (native_message(role, text, images=images, **answer) for text, images in parts)
    messages = [first, *map(as_continuation, rest)]
    last = messages[-1]
    thinking = message.get("reasoning") or message.get("reasoning_content")
    last |= native_message(role, last["content"], thinking=thinking, tool_calls=calls)
    return messages


def _part(given: object, left_out: list[str], where: str) -> tuple[str, list[str]]:
    match expect(given, dict, where):
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text, []
        case {"type": "image_url", "image_url": {"url": url} | url}:
            return "", [image_data(url, f"{where}.image_url")]
        case {"type": "input_audio", "input_audio": {"data": str(data)}}:
            return "", [data]
        case {"type": "file" | "input_file"}:
            left_out.append("file")
            return left_out_marker("file"), []
    raise ProxyError(f"{where} must be a text, image_url, input_audio or file part")


def _call(given: object, where: str) -> Call:
    call = fields(given, {"id": str, "function": dict, "custom": dict}, where)
    if custom := fields(call.get("custom"), {"name": str, "input": str}, f"{where}.custom"):
        return native_call(call.get("id", ""), custom.get("name"), {"input": custom.get("input", "")}, where)
    function = fields(call.get("function"), {"name": str, "arguments": (str, dict)}, f"{where}.function")
    arguments = function.get("arguments")
    return native_call(call.get("id", ""), function.get("name"), arguments, f"{where}.function.arguments")


def _logprobs(said: Said) -> Json:
    return {"logprobs": {"content": said.logprobs}} if said.logprobs else {}


def _timings(finished: Finished) -> Json:
    return {"timings": finished.chunk["timings"]} if finished.chunk.get("timings") else {}


def _usage(finished: Finished) -> Json:
    prompt, reply = token_counts(finished)
    usage: Json = {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}
    if finished.cached_tokens is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": finished.cached_tokens}
    return {"usage": usage}
