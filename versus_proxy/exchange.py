"""What happened to one request. The server fills it in; the log and other observers read it at the end."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.chat.repairs import Repair
from versus_proxy.chat.wire import LONGEST_NAME
from versus_proxy.guard.decisions import Action, Decision, Fitted, Unguarded
from versus_proxy.guard.sizing import Label
from versus_proxy.trim import count_by_kind
from versus_proxy.turn.attempt import Attempt
from versus_proxy.turn.endings import Ending
from versus_proxy.turn.turn import Turn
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


@dataclass(slots=True)
class Transcript:
    """The bytes of an exchange, which are kept only while recording."""

    method: str
    # Without the query, which may hold a credential.
    path: str
    headers: Mapping[str, str]
    body: bytes = b""
    reply: Reply = field(default_factory=Reply)
    upstream: list[tuple[Json, Reply]] = field(default_factory=list)


@dataclass(slots=True)
class Exchange:
    """The record of one request."""

    # None for a request that is not a chat.
    dialect: str | None
    profile: str | None = None
    transcript: Transcript | None = None
    started: float = field(default_factory=time.time)
    clock: float = field(default_factory=time.perf_counter)
    seconds: float = 0.0
    request_headers: Mapping[str, str] = field(default_factory=dict)
    request_bytes: int = 0
    upstream_address: str = ""
    model: str = ""
    decoded: Chat | None = None
    turn: Turn | None = None
    # It went to Ollama as it came. If it was for a local model, `estimate` has its size.
    unguarded: bool = False
    estimate: Unguarded | None = None
    status: int = 0
    # It stays a hang-up unless something ends it first.
    ending: Ending | Literal["error", "hang-up"] = "hang-up"
    error: ProxyError | None = None

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.clock

    @property
    def chat(self) -> Chat | None:
        """As the client sent it, if it got as far as the guard or failed on the way."""
        if self.turn:
            return self.turn.chat
        if self.error and self.decoded and self.decoded.messages:
            return self.decoded
        return self.estimate.asked if self.estimate else None

    @property
    def decision(self) -> Decision | None:
        """The guard's last one."""
        if self.turn and self.turn.decisions:
            return self.turn.decisions[-1]
        return self.estimate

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
        return self.decision.asked.hidden_tools if self.decision else ()

    @property
    def left_out(self) -> Sequence[str]:
        return self.decision.asked.left_out if self.decision else ()

    @property
    def abridged(self) -> Sequence[str]:
        return self.decision.abridged if self.decision and self.action == "trim" else ()

    @property
    def repairs(self) -> Sequence[Repair]:
        return self.turn.repairs if self.turn else ()

    @property
    def repair_counts(self) -> dict[str, int]:
        return Counter[str](repair.kind for repair in self.repairs)

    @property
    def notices(self) -> Sequence[str]:
        """What the user is told, in the reply or beside it."""
        return self.turn.notices if self.turn else ()

    @property
    def cut_counts(self) -> dict[str, int]:
        return count_by_kind(self.decision.cuts) if self.decision else {}

    @property
    def attempts(self) -> Sequence[Attempt]:
        return self.turn.attempts if self.turn else ()

    @property
    def prompt_tokens(self) -> int | None:
        """Ollama's own count of the last generation's."""
        finished = self.attempts[-1].finished if self.attempts else None
        return finished.prompt_tokens if finished else None

    @property
    def cached_tokens(self) -> int | None:
        finished = self.attempts[-1].finished if self.attempts else None
        return finished.cached_tokens if finished else None

    @property
    def prompt_seconds(self) -> float | None:
        finished = self.attempts[-1].finished if self.attempts else None
        return finished.prompt_seconds if finished else None

    @property
    def tokens(self) -> int | None:
        """The prompt's size: Ollama's figure if we got one, else ours."""
        return self.prompt_tokens or (self.decision.size.tokens if self.decision else None)

    @property
    def count(self) -> Label | None:
        """What kind of figure `tokens` is."""
        if self.prompt_tokens:
            return "exact"
        return self.decision.size.label if self.decision else None

    @property
    def clipped_from(self) -> int | None:
        """The size of a prompt that went to Ollama whole though the window can't hold it."""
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
        return ",".join(quote(kind, errors="replace") for kind in dict.fromkeys(self.left_out))[:LONGEST_NAME]

    def answered(self, status: int, headers: Mapping[str, str], body: object = None) -> None:
        self.status = status
        if self.transcript:
            self.transcript.reply = Reply(status, dict(headers))
        if isinstance(body, bytes):
            self.wrote(body)

    def wrote(self, data: bytes) -> None:
        if self.transcript:
            self.transcript.reply.chunks.append((self.elapsed, data))

    def sending(self, chat: Chat) -> Callable[[int, bytes], None] | None:
        """A tap for Ollama's reply to `chat`."""
        if not self.transcript:
            return None
        reply = Reply()
        self.transcript.upstream.append((chat.body, reply))

        def tap(status: int, data: bytes) -> None:
            reply.status = status
            reply.chunks.append((self.elapsed, data))

        return tap
