"""What happened to one request. The server builds it; the log, the page and the recorder read it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal
from urllib.parse import quote

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.chat.events import Finished
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.decisions import Action, Decision, Fitted
from versus_proxy.guard.sizing import Label
from versus_proxy.history.callers import Origin
from versus_proxy.trim import count_by_kind
from versus_proxy.turn.faults import Ending
from versus_proxy.turn.outcome import Outcome
from versus_proxy.upstream.model import Model

LONGEST_NOTICE = 1000
# Beside letters and digits, these stand in a notice's header as they are.
NOTICE_MARKS = " ,:;'()="


@dataclass(slots=True)
class Reply:
    """A reply as it crossed the wire. Each chunk has its time in seconds since the request came."""

    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    chunks: list[tuple[float, bytes]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Transcript:
    """The bytes of an exchange, which are kept only while recording."""

    method: str
    # Without the query, which may hold a credential.
    path: str
    headers: Mapping[str, str]
    body: bytes
    reply: Reply
    # Each generation's request and reply.
    upstream: list[tuple[Json, Reply]]


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """One request, as far as it has come."""

    # None for a request that is not a chat.
    dialect: str | None
    origin: Origin
    profile: str | None = None
    upstream_address: str = ""
    started: float = 0.0
    seconds: float = 0.0
    request_bytes: int = 0
    model: str = ""
    # As the client sent it, if it got as far as the guard or failed on the way.
    chat: Chat | None = None
    # The guard's decisions, one for each generation. A refusal comes last.
    decisions: Sequence[Decision] = ()
    outcomes: Sequence[Outcome] = ()
    repairs: Sequence[Repair] = ()
    # What the user is told, in the reply or beside it.
    notices: Sequence[str] = ()
    # It went to the server as it came. If it was for a local model, its one decision is an estimate of its size.
    unguarded: bool = False
    status: int = 0
    ending: Ending | Literal["error", "hang-up"] = "hang-up"
    error: ProxyError | None = None
    transcript: Transcript | None = None

    @property
    def decision(self) -> Decision | None:
        """The guard's last decision."""
        return self.decisions[-1] if self.decisions else None

    @property
    def finished(self) -> Finished | None:
        """The server's own end of the last generation."""
        return self.outcomes[-1].finished if self.outcomes else None

    @property
    def action(self) -> Action | None:
        if self.unguarded:
            return "unguarded"
        return self.decision.action if self.decision else None

    @property
    def guarded_model(self) -> Model | None:
        return self.decision.sizer.model if self.decision and not self.unguarded else None

    @property
    def hidden_tools(self) -> Sequence[str]:
        return self.decision.request.hidden_tools if self.decision else ()

    @property
    def left_out(self) -> Sequence[str]:
        return self.decision.request.chat.left_out if self.decision else ()

    @property
    def abridged(self) -> Sequence[str]:
        return self.decision.abridged if self.decision and self.action == "trim" else ()

    @property
    def repair_counts(self) -> dict[str, int]:
        return Counter[str](repair.kind for repair in self.repairs)

    @cached_property
    def cut_counts(self) -> dict[str, int]:
        return count_by_kind(self.decision.cuts) if self.decision else {}

    @property
    def prompt_tokens(self) -> int | None:
        """The server's own count of the last prompt."""
        return self.finished.prompt_tokens if self.finished else None

    @property
    def tokens(self) -> int | None:
        """The prompt's size: Ollama's figure if we got one, else ours."""
        return self.prompt_tokens or (self.decision.size.tokens if self.decision else None)

    @property
    def count(self) -> Label | None:
        """The kind of figure that `tokens` is."""
        if self.prompt_tokens:
            return "exact"
        return self.decision.size.label if self.decision else None

    @property
    def clipped_from(self) -> int | None:
        """The size of a prompt that went to Ollama whole though it is larger than the window."""
        decision = self.decision
        went_whole = self.unguarded or (isinstance(decision, Fitted) and decision.observed)
        # Ollama never clips for MLX.
        if not decision or not went_whole or decision.model.mlx or decision.size.tokens <= decision.window.tokens:
            return None
        return decision.size.tokens

    def headers(self) -> dict[str, str]:
        headers = {"X-Versus-Action": str(self.action)} if self.action else {}
        if decision := self.decision:
            headers["X-Versus-Window"] = str(decision.window.tokens)
            headers["X-Versus-Prompt-Tokens"] = str(decision.size.tokens)
            headers["X-Versus-Count"] = decision.size.label
            if decision.cuts:
                headers["X-Versus-Cuts"] = ", ".join(f"{kind}={count}" for kind, count in self.cut_counts.items())
            if decision.would:
                headers["X-Versus-Would"] = decision.would
        if self.hidden_tools:
            headers["X-Versus-Hidden-Tools"] = str(len(self.hidden_tools))
        if self.abridged:
            headers["X-Versus-Abridged-Tools"] = str(len(self.abridged))
        if self.repairs:
            headers["X-Versus-Repairs"] = ", ".join(f"{kind}={count}" for kind, count in self.repair_counts.items())
        if self.notices:
            headers["X-Versus-Notice"] = quote(". ".join(self.notices), NOTICE_MARKS, errors="replace")[:LONGEST_NOTICE]
        if self.left_out:
            headers["X-Versus-Left-Out"] = self.left_out_kinds
        return headers

    @property
    def left_out_kinds(self) -> str:
        return ",".join(quote(kind, errors="replace") for kind in dict.fromkeys(self.left_out))[:LONGEST_NOTICE]
