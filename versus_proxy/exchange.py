"""What happened to one request. The pipeline fills it in; the log and other observers read it at the end."""

import time
from dataclasses import dataclass, field
from typing import Literal

from versus_proxy.chat import ProxyError
from versus_proxy.guard.fit import Action, Decision
from versus_proxy.guard.meter import Meter
from versus_proxy.guard.watch import Ending


@dataclass(slots=True)
class Exchange:
    dialect: str
    started: float = field(default_factory=time.time)
    clock: float = field(default_factory=time.perf_counter)
    seconds: float = 0.0
    model: str = ""
    meter: Meter | None = None
    decision: Decision | None = None
    unguarded: bool = False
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
        return headers
