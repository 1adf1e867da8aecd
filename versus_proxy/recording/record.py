"""One exchange as it is stored. docs/recordings.md describes the file.

These classes are the format. They share no type with the rest of the code, so no change there can spoil a recording.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

VERSION = 2
# Stands where a secret was.
MASK = "[versus-proxy: masked]"
# Any text that the proxy has cut or added holds this.
MARKER_START = "[versus-proxy: "

Json = dict[str, Any]

# Milliseconds since the request came, and the bytes as text. A byte that isn't UTF-8 is a lone surrogate.
Chunk = tuple[float, str]


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    headers: dict[str, str]
    # Text when it wasn't a JSON object.
    body: Json | str


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: dict[str, str]
    chunks: list[Chunk]

    @property
    def text(self) -> str:
        return "".join(text for _, text in self.chunks)


@dataclass(frozen=True, slots=True)
class Sent:
    """One generation."""

    body: Json
    response: Response
    # Whether a mask changed the reply.
    masked: bool = False


@dataclass(frozen=True, slots=True)
class Repair:
    kind: str
    tool: str = ""


@dataclass(frozen=True, slots=True)
class Cut:
    """One loss from the message at `position` in the client's history."""

    kind: str
    position: int
    role: str
    tool: str | None
    tokens: int
    # Whether it took words that the user wrote.
    instruction: bool = False


@dataclass(frozen=True, slots=True)
class Outcome:
    """One decision of the guard's."""

    action: str
    tokens: int
    count: str
    window: int
    budget: int
    cuts: dict[str, int]
    refusal: str | None
    would: str | None
    prompt_digest: str
    each_cut: list[Cut] = field(default_factory=list)
    # The tools that the model was shown in a shorter form.
    abridged: list[str] = field(default_factory=list)
    # What was changed in a history that Ollama would have rejected.
    mended: list[Repair] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    digest: str
    ollama_version: str = ""
    trained: int | None = None
    num_ctx: int | None = None
    num_predict: int | None = None
    system: str = ""
    messages: list[Json] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)
    weights: str = ""
    remote: bool = False
    architecture: str = ""
    hybrid: bool = False
    mlx: bool = False
    drafts: bool = False
    template: str = ""
    renderer: str = ""
    parser: str = ""
    thinking_values: list[str | bool] = field(default_factory=list)
    slot: int | None = None
    speaks_openai: bool = False
    takes_late_system: bool = False
    stops: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Window:
    tokens: int
    source: Literal[
        "request", "model setting", "Modelfile", "context-length", "loaded", "server default", "assumed", "slot"
    ]


@dataclass(frozen=True, slots=True)
class Margin:
    ratio: float = 0.0
    extra: int = 0


@dataclass(frozen=True, slots=True)
class Corrections:
    """What had been learned of the model's token counts."""

    margins: dict[Literal["parts", "trimmed", "rendered"], Margin] = field(default_factory=dict)
    image_tokens: int = 0
    rule: str | None = None
    # The margins of this conversation alone, which older releases kept.
    conversation: dict[Literal["parts", "trimmed", "rendered"], Margin] = field(default_factory=dict)
    # For a model with no tokenizer: the two weights of its guess, and then the doubt of each.
    guess: tuple[float, float, float, float] | None = None


@dataclass(frozen=True, slots=True)
class Anchor:
    """Ollama's count of the history's first messages, from an earlier turn."""

    messages: int
    tokens: int


@dataclass(frozen=True, slots=True)
class Facts:
    """All that the guard knew, so that it can decide again without Ollama."""

    model: Model
    window: Window
    policy: Json
    model_settings: Json
    corrections: Corrections
    anchor: Anchor | None
    can_render: bool
    renderings: dict[str, str | None]
    tokenizer: str
    vocabulary: str | None
    first_decision: Outcome
    # The server's own count of a rendering or an image, where it gives one.
    counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Record:
    started: str
    seconds: float
    request: Request
    response: Response
    ending: str
    dialect: str | None = None
    profile: str | None = None
    model: str = ""
    decision: Outcome | None = None
    prompt_tokens: int | None = None
    upstream: list[Sent] = field(default_factory=list)
    facts: Facts | None = None
    # Whether a mask changed anything that a decision depends on.
    masked: bool = False
    repairs: list[Repair] = field(default_factory=list)
    # A hang-up, a lost connection or a fault of the proxy's kept the turn from running its course.
    interrupted: bool = False
    # Of the tests that share a recording, the one that made this exchange.
    test: str | None = None
    # A chat's number, as the status page showed it. Without one, a chat follows the one before.
    turn: int | None = None
    # The test's `replace`: each key, and the folder that it stood for while this was recorded.
    replaced: dict[str, str] = field(default_factory=dict)
    # The format that it was first stored in. Version 1 left out `each_cut` and the model's facts after `remote`.
    version: int = VERSION
