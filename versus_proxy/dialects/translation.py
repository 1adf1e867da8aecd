"""The base of the OpenAI and Anthropic dialects."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import takewhile

from versus_proxy.chat import Chat, Json, Message, ProxyError
from versus_proxy.chat.reading import NUMBER, Kind, fields
from versus_proxy.chat.request import ToolChoice
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import checked_chat, model_name
from versus_proxy.dialects.parts import present
from versus_proxy.settings.options import OPTION_NAMES

_SHARED: dict[str, Kind] = {"stream": bool, "tools": list, "tool_choice": (str, dict), "options": dict}
_SHARED |= dict.fromkeys(OPTION_NAMES, NUMBER) | {"stop": (str, list), "use_mmap": bool}
_NATIVE = ("keep_alive", "think", "runner", "_debug_render_only")
_CHOICES: dict[str, ToolChoice] = {"auto": "auto", "none": "none"}
_CHOICES |= dict.fromkeys(("required", "any", "function", "custom", "tool"), "required")


class Translation(Dialect):
    """Reads the fields that these dialects share, and assembles the native chat."""

    stream_type = "text/event-stream"

    def __init__(self) -> None:
        super().__init__()
        self.request: Json = {}
        # What `decode` has found so far that Ollama has no way to take.
        self.left_out: list[str] = []
        self._extra: Json = {}

    def read(self, body: Json, kinds: Mapping[str, Kind]) -> Json:
        self.request = fields(body, {**_SHARED, **kinds}, "") | {"model": model_name(body)}
        known = {"model", *_SHARED, *kinds}
        self._extra = {name: value for name, value in self.request.items() if name not in known and value is not None}
        return self.request

    def native(self, options: Json, **given: object) -> Json:
        """The native body. Ollama's own options count wherever the client put them."""
        request = self.request
        options = {name: request.get(name) for name in OPTION_NAMES} | present(options) | request.get("options", {})
        if isinstance(options.get("stop"), str):
            options["stop"] = [options["stop"]]
        body = {"model": request["model"], "stream": request.get("stream", False), "options": present(options)}
        return body | present(given) | present({name: request.get(name) for name in _NATIVE})

    def chat(self, messages: list[Message], options: Json, **given: object) -> Chat:
        if not messages:
            raise ProxyError("there are no messages in the request")
        chat = checked_chat(self.native(options, messages=_without_developer(messages), **given))
        return self.marked(self._with_tool_choice(chat))

    def marked(self, chat: Chat) -> Chat:
        return replace(chat, translated_from=self.name, left_out=tuple(self.left_out), extra=self._extra)

    def _with_tool_choice(self, chat: Chat) -> Chat:
        given = self.request.get("tool_choice", "auto")
        choice = given if isinstance(given, dict) else {"type": given}
        kind = choice.get("type")
        if kind == "allowed_tools":
            nested = fields(choice.get(kind, choice), {"mode": str}, "tool_choice")
            kind = nested.get("mode", "auto")
        if not isinstance(kind, str) or kind not in _CHOICES:
            self.left_out.append("tool_choice")
            return chat
        one_call = self.request.get("parallel_tool_calls") is False or choice.get("disable_parallel_tool_use") is True
        return replace(chat, tool_choice=_CHOICES[kind], chosen_tools=frozenset(_names_in(choice)), one_call=one_call)


def _without_developer(messages: list[Message]) -> list[Message]:
    """Most templates skip this role. At the start its text joins the system prompt; later it is a system message."""
    opening = list(takewhile(lambda message: message["role"] in ("system", "developer"), messages))
    rest = messages[len(opening) :]
    if any(message["role"] == "developer" for message in opening):
        texts = [message["content"] for message in opening if message["content"]]
        opening = [opening[0] | {"content": "\n\n".join(texts)}]
    return [message | {"role": "system"} if message["role"] == "developer" else message for message in opening + rest]


def _names_in(choice: object) -> Iterator[str]:
    """The dialects nest a chosen tool's name in five ways, all under `name`."""
    if isinstance(choice, dict):
        if isinstance(name := choice.get("name"), str):
            yield f"{choice['namespace']}.{name}" if choice.get("namespace") else name
        choice = list(choice.values())
    if isinstance(choice, list):
        for inner in choice:
            yield from _names_in(inner)
