"""Writes a chat as a request to llama-server, and reads events out of its reply."""

import hashlib
import json
import re
from collections.abc import Iterator

from versus_proxy.chat import Chat, Json, Message, ProxyError, call_arguments, to_json, tool_name
from versus_proxy.chat.events import Event, Finished, Logprobs, Text, Thinking, ToolCall, envelope
from versus_proxy.chat.messages import CalledFunction, is_continuation
from versus_proxy.settings.schema import RUNNER_OPTIONS
from versus_proxy.upstream.failures import UnreachableError, UnreadableCallError, error_from
from versus_proxy.upstream.model import Model

_TRANSLATED = ("messages", "options", "format", "think", "prompt", "system", "images", "raw")
_OLLAMAS_OWN = ("keep_alive", "truncate", "shift", "runner", "_debug_render_only", *RUNNER_OPTIONS)
_OTHER_NAMES = {"num_predict": "max_tokens", "num_keep": "n_keep"}
# Mistral's templates reject a call's id of any other length.
SHORT_ID = 9
_WANTS_SHORT_IDS = re.compile(rf"id *\| *length *!= *{SHORT_ID}")

NANOSECONDS_PER_MILLISECOND = 1_000_000


def request_for(chat: Chat, model: Model, *, with_images: bool = True) -> Json:
    """Write the request: with `prompt` for raw text, and else with `messages`. Unknown fields pass."""
    if unsupported := [name for name in ("suffix", "template", "context") if chat.body.get(name)]:
        raise ProxyError(f"llama-server can't take {' or '.join(unsupported)} on this route")
    given = {name: value for name, value in chat.body.items() if name not in _TRANSLATED} | chat.options
    body = {_OTHER_NAMES.get(name, name): value for name, value in given.items() if name not in _OLLAMAS_OWN}
    body |= {"model": model.name} | _output_format(chat) | _template_arguments(chat)
    if chat.body.get("raw"):
        return body | {"prompt": chat.body["prompt"]}
    if chat.tool_choice == "required":
        body["tool_choice"] = "required"
    if chat.tools and body.pop("logprobs", None):
        # Under OpenAI's name it refuses them in a stream with tools.
        body["n_probs"] = body.pop("top_logprobs", None) or 1
    if chat.tools:
        body["tools"] = [{"type": "function"} | tool for tool in chat.tools]
    messages = _with_ids(_parts_joined(chat.messages), short=bool(_WANTS_SHORT_IDS.search(model.template)))
    return body | {"messages": [_message(message, with_images) for message in messages]}


def _output_format(chat: Chat) -> Json:
    wanted = chat.body.get("format")
    if isinstance(wanted, dict):
        return {"response_format": {"type": "json_schema", "json_schema": {"schema": wanted}}}
    return {"response_format": {"type": "json_object"}} if wanted else {}


def _template_arguments(chat: Chat) -> Json:
    think = chat.body.get("think")
    clients = chat.body.get("chat_template_kwargs") or {}
    if think is None or not isinstance(clients, dict):
        return {}
    if not think:
        return {"chat_template_kwargs": clients | {"enable_thinking": False}}
    level = {"reasoning_effort": think} if isinstance(think, str) else {}
    # Agents ask every model to think, which must not overrule the server's --reasoning off.
    switch = {} if chat.translated_from else {"enable_thinking": True}
    return {"chat_template_kwargs": switch | level | clients}


def _parts_joined(messages: list[Message]) -> list[Message]:
    """Join the parts of each message again, since llama-server's templates may demand that roles alternate."""
    joined: list[Message] = []
    for message in messages:
        if not (joined and is_continuation(message) and _speaker(message) == _speaker(joined[-1])):
            joined.append(message)
            continue
        before = joined.pop()
        whole = before | message
        whole["content"] = "\n".join(filter(None, [before.get("content"), message.get("content")]))
        whole["images"] = [*before.get("images", ()), *message.get("images", ())]
        whole["tool_calls"] = [*before.get("tool_calls", ()), *message.get("tool_calls", ())]
        joined.append(whole)
    return joined


def _speaker(message: Message) -> object:
    return message.get("role"), message.get("tool_call_id")


def _with_ids(messages: list[Message], *, short: bool) -> list[Message]:
    """Give each call and result an id. Where a client gave none, results answer the calls in their order."""

    def usable(given: str) -> str:
        if not short or len(given) == SHORT_ID:
            return given
        return hashlib.sha256(to_json(given)).hexdigest()[:SHORT_ID]

    unanswered: list[str] = []
    changed = []
    for position, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            unanswered = [call.get("id") or f"call_{position}_{number}" for number, call in enumerate(calls)]
            pairs = zip(calls, unanswered, strict=True)
            message = message | {"tool_calls": [call | {"id": usable(given)} for call, given in pairs]}
        elif message.get("role") == "tool":
            answered = message.get("tool_call_id") or (unanswered.pop(0) if unanswered else f"call_{position}")
            message = message | {"tool_call_id": usable(answered)}
        changed.append(message)
    return changed


def _message(message: Message, with_images: bool) -> Json:
    text = message.get("content", "")
    written: Json = {"role": message.get("role", "user"), "content": text}
    if with_images and message.get("images"):
        # The server finds the real type by itself.
        urls = [f"data:image/png;base64,{image}" for image in message["images"]]
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        written["content"] = [{"type": "text", "text": text}, *images]
    calls = []
    for call in message.get("tool_calls", ()):
        function = {"name": tool_name(call), "arguments": json.dumps(call_arguments(call), ensure_ascii=False)}
        calls.append({"id": call.get("id"), "type": "function", "function": function})
    more = {
        "reasoning_content": message.get("thinking"),
        "tool_calls": calls,
        "tool_call_id": message.get("tool_call_id"),
        "name": message.get("tool_name"),
    }
    return written | {name: value for name, value in more.items() if value}


class EventReader:
    """Reads llama-server's stream. It holds each call until that is whole, as Ollama does. An error raises."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._call: Json = {}
        self._reason: str | None = None
        self._usage: Json = {}
        self._timings: Json = {}

    def feed(self, line: bytes) -> Iterator[list[Event]]:
        kind, _, data = line.strip().partition(b": ")
        try:
            if data == b"[DONE]":
                yield from self._end()
            elif kind in (b"data", b"error"):
                yield from self._read({"error": json.loads(data)} if kind == b"error" else json.loads(data))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UnreachableError("llama-server sent a piece of a reply that can't be read", 502) from None

    def _read(self, piece: Json) -> Iterator[list[Event]]:
        if "error" in piece:
            raise error_from(str(piece["error"]["message"]), 500)
        self._usage = piece.get("usage") or self._usage
        self._timings = piece.get("timings") or self._timings
        for choice in piece["choices"]:
            self._reason = choice.get("finish_reason") or self._reason
            delta = choice.get("delta", {})
            # Its time of arrival tells whether a reply ended in a silence.
            chunk = envelope(self._model)
            events: list[Event] = [Thinking(thinking, chunk)] if (thinking := delta.get("reasoning_content")) else []
            if text := delta.get("content") or choice.get("text"):
                events.append(Text(text, chunk))
            if tokens := (choice.get("logprobs") or {}).get("content"):
                events.append(Logprobs(tokens, chunk))
            yield events or [Text("", chunk)]
            for part in delta.get("tool_calls") or ():
                yield from self._add_to_call(part)

    def _add_to_call(self, part: Json) -> Iterator[list[Event]]:
        if self._call.get("index", part["index"]) != part["index"]:
            yield from self._whole_call()
        call = self._call or {"index": part["index"], "id": "", "name": "", "pieces": []}
        function = part.get("function", {})
        call["id"] = part.get("id") or call["id"]
        call["name"] = function.get("name") or call["name"]
        call["pieces"].append(function.get("arguments", ""))
        self._call = call

    def _whole_call(self) -> Iterator[list[Event]]:
        call, self._call = self._call, {}
        if not call:
            return
        was_cut_off = self._reason == "length"
        try:
            arguments = json.loads("".join(call["pieces"]) or ("" if was_cut_off else "{}"))
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict):
            function = CalledFunction(index=call["index"], name=call["name"], arguments=arguments)
            yield [ToolCall({"id": call["id"], "function": function}, envelope(self._model))]
        elif not was_cut_off:
            raise UnreadableCallError("llama-server gave a tool call whose arguments are not a JSON object")

    def _end(self) -> Iterator[list[Event]]:
        yield from self._whole_call()
        totals = self._usage | self._timings
        reading = round(totals.get("prompt_ms", 0) * NANOSECONDS_PER_MILLISECOND)
        writing = round(totals.get("predicted_ms", 0) * NANOSECONDS_PER_MILLISECOND)
        times = {"total_duration": reading + writing, "prompt_eval_duration": reading, "eval_duration": writing}
        end = Finished(
            reason="length" if self._reason == "length" else "stop",
            prompt_tokens=totals.get("prompt_tokens"),
            reply_tokens=totals.get("completion_tokens"),
            cached_tokens=totals.get("cache_n"),
            chunk=envelope(self._model) | times | {"done": True, "timings": self._timings},
        )
        yield [end]
