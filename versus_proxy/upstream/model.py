"""What the guard needs to know about a model, and about the server that runs it."""

from dataclasses import dataclass, field

from versus_proxy.chat import Message


@dataclass(frozen=True, slots=True)
class Features:
    """What one version of Ollama can do."""

    reports_window: bool = True
    # False once the server has ignored a request to render a prompt.
    renders: bool = True
    llama_server: bool = True
    # `think: false` leaves `format` in force.
    formats_without_thinking: bool = True
    # Its Gemma 4 renderer writes a thought that no call follows.
    writes_lone_thoughts: bool = True
    # The dialects whose route in Ollama can't search the web.
    no_search_in: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Model:
    """One model's facts."""

    name: str
    digest: str
    ollama_version: str = ""
    features: Features = Features()
    trained: int | None = None
    num_ctx: int | None = None
    num_predict: int | None = None
    system: str = ""
    messages: list[Message] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)
    weights: str = ""
    remote: bool = False
    architecture: str = ""
    # It has recurrent layers, so its cache can only go back to a checkpoint.
    hybrid: bool = False
    mlx: bool = False
    # A second model drafts its tokens.
    drafts: bool = False
    # Go's or Jinja's, unless Ollama has a renderer built in for it.
    template: str = ""
    renderer: str = ""
    parser: str = ""
    # What `think` may be, where Ollama lists that.
    thinking_values: list[str | bool] = field(default_factory=list)
    # The one that the request named.
    runner: str = ""
    # The window that the server was started with, if no request can change it.
    slot: int | None = None
    # Its server gets OpenAI's requests: it takes a client's own fields and `tool_choice`, and can't search the web.
    speaks_openai: bool = False

    @property
    def guardable(self) -> bool:
        """Cloud, embedding and image models have no local text window to guard."""
        return not self.remote and self.can("completion")

    def counting_key(self, tokenizer: str | None = None) -> str:
        """What is learned of its counts is stored under this."""
        return f"{self.digest} {self.ollama_version} {tokenizer}"

    def can(self, capability: str) -> bool:
        """An old Ollama lists no capabilities, and then any may be there."""
        return not self.capabilities or capability in self.capabilities
