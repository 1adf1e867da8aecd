"""Watches a reply, so that no turn ends in silence."""

from typing import Literal

from versus_proxy.chat import Json, ProxyError
from versus_proxy.guard.fit import Decision

Ending = Literal["done"]


class Watch:
    def __init__(self, decision: Decision) -> None:
        self._decision = decision
        self.ending: Ending | None = None
        self.prompt_tokens: int | None = None
        self.reply_tokens: int | None = None

    def feed(self, chunk: Json) -> list[Json]:
        """The chunks that the client gets for this one."""
        if chunk.get("done") or "_debug_info" in chunk:
            self.prompt_tokens, self.reply_tokens = chunk.get("prompt_eval_count"), chunk.get("eval_count")
            self.ending = "done"
        return [chunk]

    def unfinished(self) -> ProxyError:
        return ProxyError("Ollama ended the reply without finishing it", 502)
