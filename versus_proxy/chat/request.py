"""The one request shape: Ollama's native chat."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from versus_proxy.chat.messages import WEB_SEARCH, Message, Tool
from versus_proxy.chat.wire import Json

Route = Literal["chat", "generate"]
ToolChoice = Literal["auto", "none", "required"]
# The start of the name under which a message's own field is reported as left out.
OF_A_MESSAGE = "messages."


@dataclass(frozen=True, slots=True)
class Chat:
    """A checked native request. Fields that we don't know stay in `body` and reach Ollama."""

    body: Json
    route: Route = "chat"
    # The name of the client's dialect, unless that is Ollama's own.
    translated_from: str | None = None
    # What the client demands of the reply's calls. The native request has no fields for these three.
    tool_choice: ToolChoice = "auto"
    chosen_tools: frozenset[str] = frozenset()
    one_call: bool = False
    # From the dialects that have fields for them: the level of thinking as the client named it, and a limit in tokens.
    effort: str | None = None
    thinking_budget: int | None = None
    # The fields of a translated request that a native one has no place for. Only llama-server gets them.
    extra: Json = field(default_factory=dict)
    # The names of those that ask for something, and that we don't see to ourselves.
    unread: tuple[str, ...] = ()
    # Ollama's own route for its dialect would reject it, or misread one of its tools.
    needs_translation: bool = False
    # How many replies the client wants. Each is a turn of its own.
    choices: int = 1
    # What the client sent that this server has no way to take. The user is told.
    left_out: tuple[str, ...] = ()
    # The size of the request, if it came over the wire.
    sent_bytes: int = 0

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def runner(self) -> str:
        """The runner that the request names. Ollama 0.40 may hold a model in one form for each runner."""
        return str(self.body.get("runner", ""))

    @property
    def messages(self) -> list[Message]:
        """The history. A generate request is shown as the messages that its text amounts to."""
        if self.route == "chat":
            return self.body.get("messages") or []
        if not self.body.get("prompt"):
            return []
        system = self.body.get("system", "") + self.body.get("template", "")
        prompt = self.body["prompt"] + self.body.get("suffix", "")
        user: Message = {"role": "user", "content": prompt, "images": self.body.get("images", [])}
        return [{"role": "system", "content": system}, user] if system else [user]

    @property
    def tools(self) -> list[Tool]:
        if self.route != "chat":
            return []
        return self.body.get("tools") or []

    @property
    def options(self) -> Json:
        return self.body.get("options") or {}

    @property
    def stream(self) -> bool:
        return self.body.get("stream") is not False

    @property
    def renders_only(self) -> bool:
        """True if the client asks for the rendered prompt, and not for a reply."""
        return bool(self.body.get("_debug_render_only"))

    @property
    def structured(self) -> bool:
        return any(self.body.get(name) for name in ("format", "grammar", "json_schema"))

    @property
    def takes_notices(self) -> bool:
        """True if a person reads the reply. Structured output, raw text and code completions go to a program."""
        return not (self.structured or self.body.get("raw") or self.body.get("suffix"))

    @property
    def is_chat_completion(self) -> bool:
        """True if the client speaks llama-server's own API."""
        return self.translated_from == "openai-chat"

    @property
    def may_be_cut(self) -> bool:
        """True if the chat has a history to trim, and the client has not ruled that out."""
        return self.route == "chat" and self.body.get("truncate") is not False

    @property
    def offers_search(self) -> bool:
        return bool(self.translated_from) and any(tool.get("type") == WEB_SEARCH for tool in self.tools)

    @property
    def images(self) -> int:
        return sum(len(message.get("images", ())) for message in self.messages)

    def with_fields(self, **fields: Any) -> Self:
        return replace(self, body=self.body | fields)

    def with_options(self, **options: Any) -> Self:
        return self.with_fields(options=self.options | options)

    def leaving_out(self, *names: str) -> Self:
        return replace(self, left_out=(*self.left_out, *names))

    def without_field(self, name: str) -> Self:
        return replace(self, body={key: value for key, value in self.body.items() if key != name})
