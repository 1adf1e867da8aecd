"""Writes a chat as a request to llama-server. A message that is unchanged goes as the client wrote it."""

import hashlib
import json
import re
from collections.abc import Iterator

from versus_proxy.chat import Chat, Json, Message, ProxyError, call_arguments, to_json, tool_name
from versus_proxy.chat.messages import changed, form_of, is_address, is_continuation
from versus_proxy.upstream.model import LEVELS, OLLAMAS_OWN, Model

_TRANSLATED = ("messages", "options", "format", "think", "prompt", "system", "images", "raw")
_NOT_SENT = OLLAMAS_OWN | {"truncate", "_debug_render_only", "n", "n_cmpl"}
_OTHER_NAMES = {"num_predict": "max_tokens", "num_keep": "n_keep"}
# Mistral's templates reject a call's id of any other length.
SHORT_ID = 9
_WANTS_SHORT_IDS = re.compile(rf"id *\| *length *!= *{SHORT_ID}")
# How many alternatives the server gives for each token, unless it is told.
USUAL_TOP_LOGPROBS = 20


def request_for(chat: Chat, model: Model, *, with_images: bool = True) -> Json:
    """Write the request: with `prompt` for raw text, and else with `messages`. Unknown fields pass."""
    if unsupported := [name for name in ("suffix", "template", "context") if chat.body.get(name)]:
        raise ProxyError(f"llama-server can't take {' or '.join(unsupported)} on this route")
    given = {name: value for name, value in chat.body.items() if name not in _TRANSLATED} | chat.options
    body = {_OTHER_NAMES.get(name, name): value for name, value in given.items() if name not in _NOT_SENT}
    body |= {"model": model.name} | _output_format(chat) | _thinking_fields(chat, model)
    if chat.body.get("raw"):
        return body | {"prompt": chat.body["prompt"]}
    if chat.tool_choice != "auto":
        body["tool_choice"] = chat.tool_choice
    if chat.tools and body.pop("logprobs", None):
        # Under OpenAI's name it refuses them in a stream with tools.
        body["n_probs"] = body.pop("top_logprobs", USUAL_TOP_LOGPROBS)
    if chat.tools:
        body["tools"] = [{"type": "function"} | tool for tool in chat.tools]
    messages = _with_ids(chat.messages, short=bool(_WANTS_SHORT_IDS.search(model.template)))
    return body | {"messages": [_message(parts, with_images) for parts in _grouped(messages)]}


def _output_format(chat: Chat) -> Json:
    wanted = chat.body.get("format")
    if isinstance(wanted, dict):
        return {"response_format": {"type": "json_schema", "json_schema": {"schema": wanted}}}
    return {"response_format": {"type": "json_object"}} if wanted else {}


def _thinking_fields(chat: Chat, model: Model) -> Json:
    think = chat.body.get("think")
    clients = chat.body.get("chat_template_kwargs") or {}
    if think is None or not isinstance(clients, dict):
        return {}
    if not think:
        return {"chat_template_kwargs": clients | {"enable_thinking": False}}
    is_adjusted = model.thinking_values and chat.effort in LEVELS
    effort = think if is_adjusted else chat.effort or think
    level = {"reasoning_effort": effort} if isinstance(effort, str) else {}
    # Agents ask every model to think, which must not overrule the server's --reasoning off.
    switch = {} if chat.translated_from else {"enable_thinking": True}
    # Older servers give the template a level only as one of its arguments.
    return level | {"chat_template_kwargs": switch | level | clients}


def _grouped(messages: list[Message]) -> list[list[Message]]:
    """Gather the parts of each message again, since llama-server's templates may demand that roles alternate."""
    groups: list[list[Message]] = []
    for message in messages:
        if groups and is_continuation(message) and _speaker(message) == _speaker(groups[-1][-1]):
            groups[-1].append(message)
        else:
            groups.append([message])
    return groups


def _speaker(message: Message) -> object:
    return message.get("role"), message.get("tool_call_id")


def _with_ids(messages: list[Message], *, short: bool) -> list[Message]:
    """Give each call and result an id. Where a client gave none, results answer the calls in their order."""

    def usable(given: str) -> str:
        if not short or len(given) == SHORT_ID:
            return given
        return hashlib.sha256(to_json(given)).hexdigest()[:SHORT_ID]

    unanswered: list[str] = []
    answered = ""
    result = []
    for position, message in enumerate(messages):
        ids: Message = {}
        if calls := message.get("tool_calls"):
            unanswered = [call.get("id") or f"call_{position}_{number}" for number, call in enumerate(calls)]
            ids["tool_calls"] = [call | {"id": usable(given)} for call, given in zip(calls, unanswered, strict=True)]
        elif message.get("role") == "tool":
            if not (answered and is_continuation(message)):
                answered = unanswered.pop(0) if unanswered else f"call_{position}"
            ids["tool_call_id"] = usable(message.get("tool_call_id") or answered)
        result.append(message if message | ids == message else changed(message, ids))
    return result


def _message(parts: list[Message], with_images: bool) -> Json:
    has_images = any(part.get("images") for part in parts)
    if (written := _as_written(parts)) and (with_images or not has_images):
        return written
    content = [piece for part in parts for piece in _content_of(part)]
    text = "\n".join(piece["text"] for piece in content if "text" in piece)
    calls = []
    for call in (call for part in parts for call in part.get("tool_calls", ())):
        function = {"name": tool_name(call), "arguments": json.dumps(call_arguments(call), ensure_ascii=False)}
        calls.append({"id": call.get("id"), "type": "function", "function": function})
    more = {
        "reasoning_content": "\n".join(part["thinking"] for part in parts if part.get("thinking")),
        "tool_calls": calls,
        "tool_call_id": parts[0].get("tool_call_id"),
        "name": parts[0].get("tool_name"),
    }
    rebuilt = {"role": parts[0].get("role", "user"), "content": content if has_images and with_images else text}
    return rebuilt | {name: value for name, value in more.items() if value}


def _as_written(parts: list[Message]) -> Json | None:
    """Return the client's own message, if these are all of its parts, unchanged, and no others."""
    written = form_of(parts[0]).written
    if not written or any(form_of(part).written is not written for part in parts):
        return None
    count = len(written["content"]) if isinstance(written["content"], list) else 1
    return written if count == len(parts) else None


def _content_of(message: Message) -> Iterator[Json]:
    images = list(reversed(message.get("images", ())))
    layout = form_of(message).layout
    if not images or layout.count(None) != len(images):
        layout = (message.get("content", ""), *[None] * len(images))
    for text in layout:
        if text:
            yield {"type": "text", "text": text}
        elif text is None:
            image = images.pop()
            # The server finds the real type by itself.
            url = image if is_address(image) else f"data:image/png;base64,{image}"
            yield {"type": "image_url", "image_url": {"url": url}}
