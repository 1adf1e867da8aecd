"""OpenAI's `/v1/chat/completions` and `/v1/completions`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from types import MappingProxyType

from versus_proxy.chat import Call, Chat, Json, Message, ProxyError, tool_name
from versus_proxy.chat.events import SERVERS_FIELDS, Event, Finished, Said, joined
from versus_proxy.chat.messages import Form, unreadable_because, with_form
from versus_proxy.chat.wire import Kind, expect, fields
from versus_proxy.dialects.native import checked_generate
from versus_proxy.dialects.translation import (
    OPENAI_SERVICES,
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
    other_keys,
    output_format,
    role_of,
    sse,
    think_level,
)

_COMPLETION: dict[str, Kind] = {"max_tokens": int, "n": int, "n_cmpl": int, "stream_options": dict}
_CHAT = _COMPLETION | {"messages": list, "max_completion_tokens": int, "response_format": dict}
_CHAT |= {"reasoning": dict, "reasoning_effort": str, "logprobs": bool, "top_logprobs": int}
_CHAT |= {"functions": list, "function_call": (str, dict)}
_MESSAGE: dict[str, Kind] = {"content": (str, list), "tool_calls": list, "function_call": dict}
_MESSAGE |= dict.fromkeys(("role", "reasoning", "reasoning_content", "refusal", "name", "tool_call_id"), str)
# Ollama has a field for the name of a tool, and none for that of a speaker.
_READ_OF_A_SPEAKER = _MESSAGE.keys() - {"name"}

# The same in every chunk of a reply, also in those that we make.
_LASTING = ("model", "system_fingerprint")
# OpenAI's own limit.
MOST_CHOICES = 128


class OpenAIChat(Translation):
    name = "openai-chat"
    ignored = (*OPENAI_SERVICES, "prediction", "verbosity", "web_search_options")
    refused = MappingProxyType(dict.fromkeys(("audio", "modalities"), "replies are text only"))

    def __init__(self) -> None:
        super().__init__()
        self._id = new_id("chatcmpl-")
        self._created = int(time.time())
        self._role: Json = {"role": "assistant"}
        self._calls = 0
        self._custom_tools: set[str] = set()
        # The client offered `functions`, the form before tools, and expects a `function_call`.
        self._wants_function_call = False
        self._choices = 1
        # The ends of the choices that are complete.
        self._ends: list[Finished] = []
        # The fields of llama-server's latest chunk, beside its choices.
        self._servers_fields: Json = {}

    def decode(self, body: Json) -> Chat:
        request = self.read(body, _CHAT)
        self._read_choices()
        self._read_functions()
        called: dict[str, str] = {}
        given = enumerate(request.get("messages", ()))
        effort = self.section("reasoning", {"effort": str}).get("effort") or request.get("reasoning_effort")
        chat = self.chat(
            [part for i, message in given for part in _messages(message, called, self.left_out, f"messages[{i}]")],
            {"num_predict": request.get("max_completion_tokens", request.get("max_tokens"))},
            tools=[self._tool(tool, f"tools[{i}]") for i, tool in enumerate(request.get("tools", ()))],
            format=output_format(request.get("response_format"), "response_format", self.left_out),
            think=think_level(effort),
            logprobs=request.get("logprobs"),
            top_logprobs=request.get("top_logprobs"),
        )
        return replace(chat, effort=effort, choices=self._choices)

    def encode_events(self, events: Sequence[Event]) -> bytes:
        said = joined(events)
        deltas: list[Json] = [{"content": ""} | self._thinking(said)] if said.thinking else []
        # VS Code drops the text of a delta that also has calls.
        if said.text:
            deltas.append({"content": said.text})
        if said.calls:
            deltas.append({"content": ""} | self._tool_calls(said))
        self._note_servers_fields(events)
        if not deltas and (self._role or said.logprobs or "prompt_progress" in self._servers_fields):
            deltas.append({"content": ""})
        choices: list[Json] = [{"delta": delta, "finish_reason": None} for delta in deltas]
        if choices:
            choices[0] |= {"delta": self._role | deltas[0]} | _logprobs(said)
            self._role = {}
        if said.finished:
            choices.append({"delta": {}, "finish_reason": self._finish_reason(said.finished)})
        return self._stream("chat.completion.chunk", choices, said.finished)

    def encode_reply(self, events: Sequence[Event]) -> Json:
        return self._whole("chat.completion", events)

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
        match given:
            case {"function": {"strict": True}}:
                self.left_out.append("strict")
        if not isinstance(given, dict) or given.get("type") != "custom":
            return given
        tool = fields(given.get("custom", given), {"name": str}, f"{where}.custom")
        name = expect(tool.get("name"), str, f"{where}.custom.name")
        self._custom_tools.add(name)
        return free_text_tool(name, tool, f"{where}.custom")

    def _read_choices(self) -> None:
        self.section("stream_options", {"include_usage": bool})
        # llama-server has a second name for it.
        self._choices = self.request.get("n_cmpl", self.request.get("n")) or 1
        if not 1 <= self._choices <= MOST_CHOICES:
            raise ProxyError(f"n must be from 1 to {MOST_CHOICES}")

    def _read_functions(self) -> None:
        """Restate `functions` and `function_call` as tools and a choice among them."""
        request = self.request
        if choice := request.get("function_call"):
            request.setdefault(
                "tool_choice", {"type": "function", "function": choice} if isinstance(choice, dict) else choice
            )
        if not request.get("functions"):
            return
        if request.get("tools"):
            raise ProxyError("functions and tools can't both be given")
        self._wants_function_call = True
        request["tools"] = [{"type": "function", "function": function} for function in request["functions"]]
        request["parallel_tool_calls"] = False

    def _thinking(self, said: Said) -> Json:
        # Servers differ on the field that holds the thinking.
        names = ("reasoning", "reasoning_content") if self._is_llama_server else ("reasoning",)
        return dict.fromkeys(names, said.thinking) if said.thinking else {}

    def _tool_calls(self, said: Said) -> Json:
        if self._wants_function_call and said.calls and not self._calls:
            self._calls = 1
            _, name, arguments = calls_of(said)[0]
            return {"function_call": {"name": name, "arguments": json_text(arguments)}}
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
        if not self._calls:
            return "stop"
        return "function_call" if self._wants_function_call else "tool_calls"

    def _choice(self, said: Said) -> Json:
        message = {**native_message("assistant", said.text), **self._thinking(said), **self._tool_calls(said)}
        return {"message": message, "finish_reason": self._finish_reason(end_of(said))} | _logprobs(said)

    def _stream(self, kind: str, choices: list[Json], finished: Finished | None) -> bytes:
        chunks = [self._envelope(kind, [{"index": len(self._ends)} | choice]) for choice in choices]
        if finished:
            self._end_choice(finished)
        if len(self._ends) < self._choices:
            return b"".join(map(sse, chunks))
        if self.request.get("stream_options", {}).get("include_usage"):
            chunks.append(self._envelope(kind, []) | _usage(self._ends))
        chunks[-1] |= _timings(self._ends[-1])
        return b"".join(map(sse, chunks)) + b"data: [DONE]\n\n"

    def _note_servers_fields(self, events: Sequence[Event]) -> None:
        lasting = {name: self._servers_fields[name] for name in _LASTING if name in self._servers_fields}
        self._servers_fields = lasting | events[-1].chunk.get(SERVERS_FIELDS, {})

    def _end_choice(self, finished: Finished) -> None:
        self._ends.append(finished)
        self._role = {"role": "assistant"}
        self._calls = 0

    def _whole(self, kind: str, events: Sequence[Event]) -> Json:
        self._note_servers_fields(events)
        choices = []
        ends = [at + 1 for at, event in enumerate(events) if isinstance(event, Finished)]
        for start, end in pairwise([0, *ends[:-1], len(events)]):
            said = joined(events[start:end])
            choices.append({"index": len(self._ends)} | self._choice(said))
            self._end_choice(end_of(said))
        last = self._ends[-1]
        return self._envelope(kind, choices) | _usage(self._ends) | _timings(last) | debug_info(last)

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": self._id,
            "object": kind,
            "created": self._created,
            "model": self.request["model"],
            "system_fingerprint": "fp_ollama",
            **self._servers_fields,
            "choices": choices,
        }


class OpenAICompletion(OpenAIChat):
    name = "openai-completion"
    refused = MappingProxyType({"best_of": "replies are not ranked; use n", "echo": "the server can't repeat a prompt"})

    def decode(self, body: Json) -> Chat:
        request = self.read(body, _COMPLETION | {"prompt": str, "suffix": str, "logprobs": int})
        self._id = new_id("cmpl-")
        self._read_choices()
        if not request.get("prompt"):
            raise ProxyError("prompt is required")
        logprobs = {"logprobs": True, "top_logprobs": request["logprobs"]} if "logprobs" in request else {}
        options = {"num_predict": request.get("max_tokens")}
        body = self.native(options, prompt=request["prompt"], suffix=request.get("suffix"), **logprobs)
        return replace(self.marked(checked_generate(body)), choices=self._choices)

    def encode_events(self, events: Sequence[Event]) -> bytes:
        said = joined(events)
        return self._stream("text_completion", [self._choice(said)], said.finished)

    def encode_reply(self, events: Sequence[Event]) -> Json:
        return self._whole("text_completion", events)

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
    role, content = role_of(message, where), message.get("content") or message.get("refusal") or ""
    role = "tool" if role == "function" else role
    left_out += other_keys(message, _MESSAGE if role == "tool" else _READ_OF_A_SPEAKER)
    calls = [_call(call, f"{where}.tool_calls[{i}]") for i, call in enumerate(message.get("tool_calls", ()))]
    if "function_call" in message:
        calls.append(_call({"function": message["function_call"]}, where))
    called |= {call["id"]: tool_name(call) for call in calls}
    call_id = message.get("tool_call_id", "")
    answer = (
        {"tool_call_id": call_id, "tool_name": message.get("name") or called.get(call_id)} if role == "tool" else {}
    )
    given_parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    parts = [_part(part, left_out, f"{where}.content[{i}]") for i, part in enumerate(given_parts)]
    messages = [native_message(role, text, images=images, **answer) for text, images in parts]
    last = messages[-1]
    thinking = message.get("reasoning") or message.get("reasoning_content")
    last |= native_message(role, last["content"], thinking=thinking, tool_calls=calls)
    written = None
    if _suits_llama_server(message, role, given_parts, calls):
        written = {"content": ""} | message | ({"reasoning_content": thinking} if thinking else {})
    return [with_form(part, Form(is_continuation=bool(at), written=written)) for at, part in enumerate(messages)]


def _suits_llama_server(message: Json, role: str, parts: list[Json], calls: list[Call]) -> bool:
    """False for a message in a form that only we can read, or whose arguments we had to mend."""
    if message["role"] != role or message.keys() & {"function_call", "refusal"}:
        return False
    if any(part["type"] in ("file", "input_file", "refusal") for part in parts):
        return False
    return all(map(_is_a_whole_function_call, message.get("tool_calls", ()))) and not any(
        map(unreadable_because, calls)
    )


def _is_a_whole_function_call(call: object) -> bool:
    match call:
        case {"type": "function", "function": {"arguments": str(arguments)}}:
            return arguments.lstrip().startswith("{")
    return False


def _part(given: object, left_out: list[str], where: str) -> tuple[str, list[str]]:
    match expect(given, dict, where):
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text, []
        case {"type": "image_url", "image_url": {"url": url} | url}:
            return "", [image_data(url, f"{where}.image_url")]
        case {"type": "input_audio" | "input_video" | "video_url" as kind} as part:
            media = fields(part.get(kind), {"data": str, "url": str}, f"{where}.{kind}")
            return "", [image_data(media.get("data") or media.get("url"), f"{where}.{kind}.data")]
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


def _usage(ends: list[Finished]) -> Json:
    """Count the prompt once, and the reply of each choice."""
    finished = ends[0]
    prompt, reply = finished.prompt_tokens or 0, sum(end.reply_tokens or 0 for end in ends)
    usage: Json = {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}
    if finished.cached_tokens is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": finished.cached_tokens}
    return {"usage": usage}
