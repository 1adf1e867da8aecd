"""What happened to one request. The pipeline fills it in; the log and other observers read it at the end."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.guard.fit import Action, Decision
from versus_proxy.guard.watch import Ending
from versus_proxy.ollama.gauge import Prepared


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
    # None for a request that is not a chat.
    dialect: str | None
    profile: str | None = None
    transcript: Transcript | None = None
    started: float = field(default_factory=time.time)
    clock: float = field(default_factory=time.perf_counter)
    seconds: float = 0.0
    model: str = ""
    prepared: Prepared | None = None
    # They differ when Ollama rejected the first as too long.
    first_decision: Decision | None = None
    decision: Decision | None = None
    unguarded: bool = False
    hidden_tools: Sequence[str] = ()
    left_out: Sequence[str] = ()
    status: int = 0
    # It stays a hang-up unless something ends it first.
    ending: Ending | Literal["error", "hang-up"] = "hang-up"
    error: ProxyError | None = None
    prompt_tokens: int | None = None
    reply_tokens: int | None = None

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.clock

    @property
    def action(self) -> Action | None:
        return "unguarded" if self.unguarded else self.decision.action if self.decision else None

    @property
    def tokens(self) -> int | None:
        """The prompt's size: Ollama's figure if we got one, else ours."""
        return self.prompt_tokens or (self.decision.count.tokens if self.decision else None)

    def headers(self) -> dict[str, str]:
        headers = {"X-Versus-Action": str(self.action)} if self.action else {}
        if decision := self.decision:
            headers["X-Versus-Window"] = str(decision.window.tokens)
            headers["X-Versus-Prompt-Tokens"] = str(decision.count.tokens)
            headers["X-Versus-Count"] = decision.count.label
            if decision.cuts:
                headers["X-Versus-Cuts"] = ", ".join(f"{kind}={count}" for kind, count in decision.cuts.items())
            if decision.would:
                headers["X-Versus-Would"] = decision.would
        if self.hidden_tools:
            headers["X-Versus-Hidden-Tools"] = str(len(self.hidden_tools))
        if self.left_out:
            headers["X-Versus-Left-Out"] = self.left_out_kinds
        return headers

    @property
    def left_out_kinds(self) -> str:
        return ",".join(quote(kind, errors="replace") for kind in dict.fromkeys(self.left_out))[:200]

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
        self.transcript.upstream.append((chat.body, reply := Reply()))

        def tap(status: int, data: bytes) -> None:
            reply.status = status
            reply.chunks.append((self.elapsed, data))

        return tap
