"""The base of the OpenAI and Anthropic dialects."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from versus_proxy.chat import Chat, Json, Message, ProxyError
from versus_proxy.chat.reading import NUMBER, Kind, fields
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import checked_chat, model_name
from versus_proxy.dialects.parts import native_message, present
from versus_proxy.settings.options import OPTION_NAMES

_SHARED: dict[str, Kind] = {"stream": bool, "tools": list, "tool_choice": (str, dict), "options": dict}
_SHARED |= dict.fromkeys(OPTION_NAMES, NUMBER) | {"stop": (str, list), "use_mmap": bool}
_NATIVE = ("keep_alive", "think", "_debug_render_only")


class Translation(Dialect):
    """Reads the fields that these dialects share, and assembles the native chat."""

    stream_type = "text/event-stream"
    keeps_alive = True

    def __init__(self) -> None:
        super().__init__()
        self.request: Json = {}
        # What `decode` has found so far that Ollama has no way to take.
        self.left_out: list[str] = []

    def read(self, body: Json, kinds: Mapping[str, Kind]) -> Json:
        self.request = fields(body, {**_SHARED, **kinds}, "") | {"model": model_name(body)}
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
        choice = self.request.get("tool_choice", "auto")
        if (choice.get("type") if isinstance(choice, dict) else choice) != "auto":
            self.left_out.append("tool_choice")
        chat = checked_chat(self.native(options, messages=_without_developer(messages), **given))
        return self.marked(replace(chat, chosen_tools=frozenset(_names_in(choice))))

    def marked(self, chat: Chat) -> Chat:
        return replace(chat, translated_from=self.name, left_out=tuple(self.left_out))


def _without_developer(messages: list[Message]) -> list[Message]:
    """Most templates skip this role, and some skip a second system message, so its text joins the first."""
    texts = [message["content"] for message in messages if message["role"] == "developer"]
    if not texts:
        return messages
    rest = [message for message in messages if message["role"] != "developer"]
    first = rest.pop(0) if rest and rest[0]["role"] == "system" else native_message("system", "")
    return [first | {"content": "\n\n".join(filter(None, [first["content"], *texts]))}, *rest]


def _names_in(choice: object) -> Iterator[str]:
    """The dialects nest a chosen tool's name in five ways, all under `name`."""
    if isinstance(choice, dict):
        if isinstance(name := choice.get("name"), str):
            yield f"{choice['namespace']}.{name}" if choice.get("namespace") else name
        choice = list(choice.values())
    if isinstance(choice, list):
        for inner in choice:
            yield from _names_in(inner)
