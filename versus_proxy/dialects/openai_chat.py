"""OpenAI's `/v1/chat/completions` and `/v1/completions`."""

import time

from versus_proxy.chat import Chat, Continuation, Json, ProxyError, tool_name
from versus_proxy.dialects import translated
from versus_proxy.dialects.native import NativeGenerate
from versus_proxy.dialects.reading import Kind, expect, fields
from versus_proxy.dialects.translated import Translated, native_message, sse

_COMPLETION: dict[str, Kind] = {"max_tokens": int, "n": int, "stream_options": dict}
_CHAT = _COMPLETION | {"messages": list, "max_completion_tokens": int, "response_format": dict}
_CHAT |= {"reasoning": dict, "reasoning_effort": str, "logprobs": bool, "top_logprobs": int}
_MESSAGE: dict[str, Kind] = {"content": (str, list), "tool_calls": list}
_MESSAGE |= dict.fromkeys(("role", "reasoning", "name", "tool_call_id"), str)


class OpenAIChat(Translated):
    name = "openai-chat"

    def __init__(self) -> None:
        super().__init__()
        self._id = translated.new_id("chatcmpl-")
        self._created = int(time.time())
        self._role: Json = {"role": "assistant"}
        self._calls = 0

    def decode(self, body: Json) -> Chat:
        request = self.read(body, _CHAT)
        self._note_extra_choices()
        # Ollama's own route reads `reasoning` alone, and the prompt is to be the same.
        if any(isinstance(one, dict) and one.get("reasoning_content") for one in request.get("messages", ())):
            self.left_out.append("reasoning_content")
        called: dict[str, str] = {}
        given = enumerate(request.get("messages", ()))
        effort = request.get("reasoning", {}).get("effort") or request.get("reasoning_effort")
        return self.chat(
            [part for i, message in given for part in _messages(message, called, f"messages[{i}]")],
            {"num_predict": request.get("max_completion_tokens", request.get("max_tokens"))},
            tools=request.get("tools"),
            format=translated.output_format(request.get("response_format"), "response_format"),
            think=translated.think_level(effort, "reasoning_effort"),
            logprobs=request.get("logprobs"),
            top_logprobs=request.get("top_logprobs"),
        )

    def encode_chunk(self, chunk: Json) -> bytes:
        message = chunk.get("message", {})
        deltas: list[Json] = [{"content": "", "reasoning": message["thinking"]}] if message.get("thinking") else []
        if (calls := self._tool_calls(chunk)) or message.get("content"):
            deltas.append({"content": message.get("content", "")} | calls)
        if not deltas and (self._role or chunk.get("logprobs")):
            deltas.append({"content": ""})
        choices: list[Json] = [{"delta": delta, "finish_reason": None} for delta in deltas]
        if choices:
            choices[0] |= {"delta": self._role | deltas[0]} | _logprobs(chunk)
            self._role = {}
        if chunk.get("done"):
            choices.append({"delta": {}, "finish_reason": self._finish_reason(chunk)})
        return self._stream("chat.completion.chunk", choices, chunk)

    def encode_reply(self, reply: Json) -> Json:
        said = reply.get("message", {})
        message = native_message("assistant", said.get("content", ""), reasoning=said.get("thinking"))
        choice = {"message": message | self._tool_calls(reply), "finish_reason": self._finish_reason(reply)}
        return self._whole("chat.completion", choice | _logprobs(reply), reply)

    def encode_error(self, error: ProxyError) -> Json:
        return translated.openai_error(error)

    def encode_stream_error(self, error: ProxyError) -> bytes:
        return sse(self.encode_error(error))

    def keep_alive(self) -> bytes:
        return b": keep-alive\n\n"

    def _note_extra_choices(self) -> None:
        if self.request.get("n", 1) > 1:
            self.left_out.append("n")

    def _tool_calls(self, chunk: Json) -> Json:
        calls = []
        for call_id, name, arguments in translated.calls_of(chunk):
            function = {"name": name, "arguments": translated.json_text(arguments)}
            calls.append({"id": call_id, "index": self._calls, "type": "function", "function": function})
            self._calls += 1
        return {"tool_calls": calls} if calls else {}

    def _finish_reason(self, done: Json) -> str:
        return "length" if done.get("done_reason") == "length" else "tool_calls" if self._calls else "stop"

    def _stream(self, kind: str, choices: list[Json], chunk: Json) -> bytes:
        events = [sse(self._envelope(kind, [choice])) for choice in choices]
        if chunk.get("done"):
            if self.request.get("stream_options", {}).get("include_usage"):
                events.append(sse(self._envelope(kind, []) | _usage(chunk)))
            events.append(b"data: [DONE]\n\n")
        return b"".join(events)

    def _whole(self, kind: str, choice: Json, reply: Json) -> Json:
        return self._envelope(kind, [choice]) | _usage(reply) | translated.debug_info(reply)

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
        self._id = translated.new_id("cmpl-")
        self._note_extra_choices()
        if not request.get("prompt"):
            raise ProxyError("prompt is required")
        logprobs = {"logprobs": True, "top_logprobs": request["logprobs"]} if "logprobs" in request else {}
        options = {"num_predict": request.get("max_tokens")}
        return NativeGenerate().decode(
            self.native(options, prompt=request["prompt"], suffix=request.get("suffix"), **logprobs)
        )

    def encode_chunk(self, chunk: Json) -> bytes:
        return self._stream("text_completion", [self._choice(chunk)], chunk)

    def encode_reply(self, reply: Json) -> Json:
        return self._whole("text_completion", self._choice(reply), reply)

    def _choice(self, chunk: Json) -> Json:
        reason = self._finish_reason(chunk) if chunk.get("done") else None
        choice: Json = {"text": chunk.get("response", ""), "finish_reason": reason}
        if tokens := chunk.get("logprobs"):
            choice["logprobs"] = {
                "tokens": [token["token"] for token in tokens],
                "token_logprobs": [token["logprob"] for token in tokens],
                "top_logprobs": [{t["token"]: t["logprob"] for t in token.get("top_logprobs", ())} for token in tokens],
            }
        return choice


def _messages(given: object, called: dict[str, str], where: str) -> list[Json]:
    """Like Ollama, make a message of each content part, so that the prompt is the same."""
    message = fields(given, _MESSAGE, where)
    role, content = translated.role_of(message, where), message.get("content") or ""
    calls = [_call(call, f"{where}.tool_calls[{i}]") for i, call in enumerate(message.get("tool_calls", ()))]
    called |= {call["id"]: tool_name(call) for call in calls}
    call_id = message.get("tool_call_id", "")
    answer = (
        {"tool_call_id": call_id, "tool_name": message.get("name") or called.get(call_id)} if role == "tool" else {}
    )
    given_parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    parts = [_part(part, f"{where}.content[{i}]") for i, part in enumerate(given_parts)]
    first, *rest = (native_message(role, text, images=images, **answer) for text, images in parts)
    messages: list[Json] = [first, *map(Continuation, rest)]
    last = messages[-1]
    last |= native_message(role, last["content"], thinking=message.get("reasoning"), tool_calls=calls)
    return messages


def _part(given: object, where: str) -> tuple[str, list[str]]:
    match expect(given, dict, where):
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text, []
        case {"type": "image_url", "image_url": {"url": url} | url}:
            return "", [translated.image_data(url, f"{where}.image_url")]
        case {"type": "input_audio", "input_audio": {"data": str(data)}}:
            return "", [data]
    raise ProxyError(f"{where} must be a text, image_url or input_audio part")


def _call(given: object, where: str) -> Json:
    call = fields(given, {"id": str, "function": dict}, where)
    function = fields(call.get("function"), {"name": str, "arguments": (str, dict)}, f"{where}.function")
    arguments = function.get("arguments")
    return translated.native_call(call.get("id", ""), function.get("name"), arguments, f"{where}.function.arguments")


def _logprobs(chunk: Json) -> Json:
    return {"logprobs": {"content": chunk["logprobs"]}} if chunk.get("logprobs") else {}


def _usage(done: Json) -> Json:
    prompt, reply = translated.token_counts(done)
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}}
