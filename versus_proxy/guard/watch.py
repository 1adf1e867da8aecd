"""Watches a reply, so that no turn ends in silence."""

import re
from datetime import UTC, datetime
from typing import Literal

from versus_proxy.chat import Json, ProxyError, marker
from versus_proxy.guard.collapse import CollapseDetector
from versus_proxy.guard.refusal import window_lever
from versus_proxy.guard.usage import Usage

Ending = Literal["done", "wall", "loop"]

_FROM_A_PARSER = re.compile(r"tool.?call|pars(e|ing)|XML syntax", re.IGNORECASE)
_CUT_OFF = re.compile(r"unexpected (end|EOF)|incomplete|unterminated|unclosed|: EOF$", re.IGNORECASE)


class Watch:
    def __init__(self, usage: Usage, *, stop_loops: bool) -> None:
        self._usage = usage
        self._decision = usage.decision
        self._chat = usage.decision.chat
        self._detector = CollapseDetector() if stop_loops and not usage.decision.observed else None
        self._chunks = 0
        self._spoke = False
        self.ending: Ending | None = None
        self.prompt_tokens: int | None = None
        self.reply_tokens: int | None = None

    def feed(self, chunk: Json) -> list[Json]:
        """The chunks that the client gets for this one."""
        self._chunks += 1
        message = chunk.get("message") or chunk
        text = message.get("content") or message.get("response") or ""
        self._spoke = self._spoke or bool(text)
        if chunk.get("done") or "_debug_info" in chunk:
            self.prompt_tokens, self.reply_tokens = chunk.get("prompt_eval_count"), chunk.get("eval_count")
            if chunk.get("done_reason") == "length" and self._decision.capped:
                return self._end("wall", chunk, self._wall_notice("It stopped there"))
            self.ending = "done"
            return [self._usage.shown(chunk)]
        if self._detector and self._detector.feed((message.get("thinking") or "") + text):
            notice = (
                "the model kept repeating itself, so it was stopped. Try again, or check it with versus-proxy probe"
            )
            # With "length", some clients ask the model to go on. Without a notice, it is the only sign.
            return [chunk, *self._end("loop", self._last("stop" if self._chat.takes_notices else "length"), notice)]
        return [chunk]

    def explain(self, error: ProxyError) -> list[Json]:
        """An ending for a parser's error over a call that the wall cut off. Empty for any other error."""
        cut_off = error.status >= 500 and _FROM_A_PARSER.search(error.message) and _CUT_OFF.search(error.message)
        if not (cut_off and self._decision.capped and self._chat.takes_notices):
            return []
        return self._end("wall", self._last("length"), self._wall_notice("Ollama could not parse its end"))

    def unfinished(self) -> ProxyError:
        return ProxyError("Ollama ended the reply without finishing it", 502)

    def _wall_notice(self, what: str) -> str:
        decision = self._decision
        prompt = self.prompt_tokens or decision.count.tokens
        return (
            f"out of room. The prompt took {prompt:,} of {decision.window.tokens:,} tokens and the reply had "
            f"{decision.room:,}. {what}, so a tool call may have been cut off and not run. "
            f"Ask for smaller steps, compact the conversation, or raise --reserve or {window_lever(decision.window)}"
        )

    def _end(self, ending: Ending, done: Json, notice: str) -> list[Json]:
        self.ending = ending
        if not self._chat.takes_notices:
            return [self._usage.shown(done)]
        # Ollama's last chunk may hold text or a call of its own, which must come before the notice.
        rest = {key: done[key] for key in ("message", "response", "thinking", "logprobs") if done.get(key)}
        said = any(value for key, value in rest.get("message", rest).items() if key != "role")
        last = {key: value for key, value in done.items() if key not in rest} | self._text("")
        text = "\n\n" * self._spoke + marker(notice)
        return [*[self._piece("") | rest] * said, self._piece(text), self._usage.shown(last)]

    def _last(self, reason: str) -> Json:
        counts = {"prompt_eval_count": self._decision.count.tokens, "eval_count": self._chunks}
        return self._piece("") | {"done": True, "done_reason": reason} | counts

    def _piece(self, text: str) -> Json:
        now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        return {"model": self._chat.model, "created_at": now, **self._text(text), "done": False}

    def _text(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text}} if self._chat.route == "chat" else {"response": text}
