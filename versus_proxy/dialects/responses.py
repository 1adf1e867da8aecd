"""OpenAI's `/v1/responses`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus
from itertools import count
from types import MappingProxyType

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.chat.events import Event, Finished, Said, joined
from versus_proxy.chat.messages import TOOL_SEARCH
from versus_proxy.chat.wire import Kind, fields
from versus_proxy.dialects.responses_request import Tools, compaction_item, read_messages
from versus_proxy.dialects.translation import (
    NOTHING_STORED,
    OPENAI_SERVICES,
    Translation,
    calls_of,
    debug_info,
    end_of,
    free_text,
    json_text,
    new_id,
    openai_error,
    output_format,
    sse,
    think_level,
    token_counts,
)
from versus_proxy.history.summaries import OUR_REQUEST

_REQUEST: dict[str, Kind] = {"input": (str, list), "instructions": str, "max_output_tokens": int, "include": list}
_REQUEST |= {"reasoning": dict, "text": dict, "top_logprobs": int, "truncation": str}
_LOGPROBS = "message.output_text.logprobs"
_INCLUDED = (_LOGPROBS, "reasoning.encrypted_content")
# The fields of the request that every response repeats, with their defaults.
_ECHOED: Json = dict.fromkeys(("instructions", "max_output_tokens", "max_tool_calls", "previous_response_id"))
_ECHOED |= dict.fromkeys(("prompt_cache_key", "reasoning", "safety_identifier"))
_ECHOED |= {"background": False, "metadata": {}, "parallel_tool_calls": True, "text": {"format": {"type": "text"}}}
_ECHOED |= {"tools": [], "tool_choice": "auto", "truncation": "disabled", "temperature": 1, "top_p": 1}
_ECHOED |= dict.fromkeys(("frequency_penalty", "presence_penalty", "top_logprobs"), 0)


class Responses(Translation):
    name = "openai-responses"
    ignored = (
        *OPENAI_SERVICES,
        *("access_programs", "background_options", "context_management", "image", "max_tool_calls"),
        *("storage_routing", "stream_options"),
    )
    refused = MappingProxyType(
        dict.fromkeys(("previous_response_id", "conversation", "background", "prompt"), NOTHING_STORED)
    )

    def __init__(self) -> None:
        super().__init__()
        self._id = new_id("resp_")
        self._created = int(time.time())
        self._tools = Tools([], self.left_out)
        self._expects_cut = False
        # The reply is a summary, which the client wants as one item.
        self._compacts = False
        self._numbers = count()
        self._started = False
        self._events: list[Json] = []
        self._output: list[Json] = []
        # The message or reasoning item that is still growing.
        self._item: Json = {}
        self._texts: list[str] = []
        self._logprobs: list[Json] = []

    def decode(self, body: Json) -> Chat:
        request = self.read(body, _REQUEST)
        if any(wanted not in _INCLUDED for wanted in request.get("include", ())):
            self.left_out.append("include")
        self._tools = Tools(request.get("tools", []), self.left_out)
        wants_logprobs = request.get("top_logprobs") or _LOGPROBS in request.get("include", ())
        messages = read_messages(request, self._tools, self.left_out)
        self._compacts = bool(messages) and messages[-1].get("content") == OUR_REQUEST
        # The whole thought is given as its summary.
        effort = self.section("reasoning", {"effort": str, "summary": str, "generate_summary": str}).get("effort")
        chat = self.chat(
            messages,
            {"num_predict": request.get("max_output_tokens")},
            tools=None if self._compacts else self._tools.native,
            format=output_format(self.section("text", {"format": dict}).get("format"), "text.format", self.left_out),
            think=think_level(effort),
            truncate=False if request.get("truncation") == "disabled" else None,
            logprobs=bool(wants_logprobs) or None,
            top_logprobs=request.get("top_logprobs"),
        )
        # Codex sets no limit, and takes an incomplete response for a broken stream. It gets our notice instead.
        self._expects_cut = "max_output_tokens" in request or chat.structured
        return replace(chat, effort=effort)

    def encode_events(self, events: Sequence[Event]) -> bytes:
        said = joined(events)
        self._take(said)
        if said.finished:
            response = self._finished(said.finished)
            self._emit(response["status"], response=response)
        return self._flush()

    def encode_reply(self, events: Sequence[Event]) -> Json:
        said = joined(events)
        finished = end_of(said)
        self._take(said)
        return self._finished(finished) | debug_info(finished)

    def encode_error(self, error: ProxyError) -> Json:
        return openai_error(error)

    def encode_stream_error(self, error: ProxyError) -> bytes:
        problem = {"code": error.code or "server_error", "message": error.message}
        self._emit("failed", response=self._response("failed") | {"error": problem})
        return self._flush()

    def keep_alive(self) -> bytes:
        # Codex's idle timer doesn't count comments.
        if not self._start():
            self._emit("in_progress", response=self._response("in_progress") | {"instructions": None, "tools": []})
        return self._flush()

    def _start(self) -> bool:
        if self._started:
            return False
        self._started = True
        for event in ("created", "in_progress"):
            self._emit(event, response=self._response("in_progress"))
        return True

    def _take(self, said: Said) -> None:
        self._start()
        if self._compacts:
            self._texts.append(said.text)
            return
        if thinking := said.thinking:
            self._open("reasoning")
            self._texts.append(thinking)
            self._emit_for_item("reasoning_summary_text.delta", summary_index=0, delta=thinking)
        if text := said.text:
            self._open("message")
            required: Json = {"bytes": [], "top_logprobs": []}
            logprobs = [required | token for token in said.logprobs]
            self._texts.append(text)
            self._logprobs += logprobs
            self._emit_for_item("output_text.delta", content_index=0, delta=text, logprobs=logprobs)
        for call in calls_of(said):
            self._close()
            self._call(*call)

    def _open(self, kind: str) -> None:
        if self._item.get("type") == kind:
            return
        self._close()
        if kind == "reasoning":
            self._add({"id": new_id("rs_"), "type": kind, "summary": []})
        else:
            self._add({"id": new_id("msg_"), "type": kind, "status": "in_progress", "role": "assistant", "content": []})
            self._emit_for_item("content_part.added", content_index=0, part=_text_part("", []))

    def _close(self) -> None:
        text = "".join(self._texts)
        logprobs = self._logprobs
        self._texts = []
        self._logprobs = []
        if self._compacts:
            if not text.strip():
                # The client would put it in the place of its history.
                raise ProxyError("the model wrote no summary", HTTPStatus.BAD_GATEWAY.value, "unusable_reply")
            self._add(compaction_item(text))
            self._done()
        elif self._item.get("type") == "reasoning":
            self._emit_for_item("reasoning_summary_text.done", summary_index=0, text=text)
            self._done(summary=[{"type": "summary_text", "text": text}], encrypted_content=text)
        elif self._item:
            self._emit_for_item("output_text.done", content_index=0, text=text, logprobs=logprobs)
            self._emit_for_item("content_part.done", content_index=0, part=_text_part(text, logprobs))
            self._done(status="completed", content=[_text_part(text, logprobs)])

    def _call(self, call_id: str, name: str, arguments: Json) -> None:
        tool = self._tools.declared(name)
        if tool.kind == TOOL_SEARCH:
            search = {"id": new_id("ts_"), "type": "tool_search_call", "call_id": call_id, "execution": "client"}
            self._add(search | {"status": "in_progress", "arguments": arguments})
            self._done(status="completed")
            return
        kind, key = ("custom_tool_call", "input") if tool.kind == "custom" else ("function_call", "arguments")
        text = free_text(arguments) if tool.kind == "custom" else json_text(arguments)
        item = {"id": new_id("fc_"), "type": kind, "status": "in_progress", "call_id": call_id, "name": tool.name}
        self._add(item | {key: ""} | ({"namespace": tool.namespace} if tool.namespace else {}))
        self._emit_for_item(f"{kind}_{key}.delta", delta=text)
        self._emit_for_item(f"{kind}_{key}.done", name=tool.name, **{key: text})
        self._done(status="completed", **{key: text})

    def _add(self, item: Json) -> None:
        self._item = item
        self._emit("output_item.added", output_index=len(self._output), item=item)

    def _done(self, **filled: object) -> None:
        self._emit("output_item.done", output_index=len(self._output), item=self._item | filled)
        self._output.append(self._item | filled)
        self._item = {}

    def _finished(self, finished: Finished) -> Json:
        self._close()
        cut = finished.reason == "length" and self._expects_cut
        prompt, reply = token_counts(finished)
        usage: Json = {"input_tokens": prompt, "output_tokens": reply, "total_tokens": prompt + reply}
        usage["input_tokens_details"] = {"cached_tokens": finished.cached_tokens or 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        ending = {"incomplete_details": {"reason": "max_output_tokens"}} if cut else {"completed_at": int(time.time())}
        return self._response("incomplete" if cut else "completed") | {"usage": usage} | ending

    def _response(self, status: str) -> Json:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "status": status,
            "model": self.request["model"],
            "output": list(self._output),
            "store": False,
            "service_tier": "default",
            **dict.fromkeys(("completed_at", "incomplete_details", "error", "usage")),
            **{name: self.request.get(name, default) for name, default in _ECHOED.items()},
            **({"truncation": "auto"} if self._was_trimmed() else {}),
        }

    def _emit_for_item(self, event: str, **data: object) -> None:
        self._emit(event, item_id=self._item["id"], output_index=len(self._output), **data)

    def _emit(self, event: str, **data: object) -> None:
        self._events.append({"type": f"response.{event}", "sequence_number": next(self._numbers), **data})

    def _flush(self) -> bytes:
        data = b"".join(map(sse, self._events))
        self._events.clear()
        return data


class Compaction(Responses):
    """`/v1/responses/compact`: the model sums up the input, and the client gets that as one item."""

    name = "openai-compaction"

    def decode(self, body: Json) -> Chat:
        request = fields(body, {"input": (str, list)}, "")
        given = request.get("input")
        if not given:
            raise ProxyError("there are no messages in the request")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        return super().decode(request | {"input": [*items, {"type": "compaction_trigger"}], "stream": False})

    def encode_reply(self, events: Sequence[Event]) -> Json:
        response = super().encode_reply(events)
        kept = {name: response[name] for name in ("id", "created_at", "output", "usage")}
        return kept | {"object": "response.compaction"}


def _text_part(text: str, logprobs: list[Json]) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}
