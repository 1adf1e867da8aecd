"""One exchange as it is stored. docs/recordings.md describes each field."""

import hashlib
from dataclasses import dataclass, field
from typing import Self

from versus_proxy.chat import Json, to_json
from versus_proxy.guard.anchors import Anchor
from versus_proxy.guard.count import Corrections
from versus_proxy.guard.fit import Decision
from versus_proxy.guard.model import Model
from versus_proxy.guard.window import Window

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
    body: Json
    response: Response


@dataclass(frozen=True, slots=True)
class Outcome:
    """What `verify` compares."""

    action: str
    tokens: int
    count: str
    window: int
    budget: int
    cuts: dict[str, int]
    refusal: str | None
    would: str | None
    prompt_digest: str

    @classmethod
    def of(cls, decision: Decision) -> Self:
        return cls(
            action=decision.action,
            tokens=decision.count.tokens,
            count=decision.count.label,
            window=decision.window.tokens,
            budget=decision.budget.prompt,
            cuts=decision.cuts,
            refusal=decision.refusal.code if decision.refusal else None,
            would=decision.would,
            prompt_digest=hashlib.sha256(to_json([decision.chat.messages, decision.chat.tools])).hexdigest()[:16],
        )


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
    masked: bool = False
