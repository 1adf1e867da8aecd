"""Watches one generation for loops: in its thinking, in its answer and in a call that the parser holds back."""

import re

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Said
from versus_proxy.turn.watch.cycles import CycleDetector, Patience

IN_THINKING = Patience(rounds=100, least=4000, most=12_000)
IN_AN_ANSWER = Patience(rounds=500, least=8500, most=24_000)
MOST_WHEN_ASKED_FOR = 64_000
# Ollama ends a reply without a word after about 30 equal tokens. Its parsers may have kept some of them back.
SAME_TOKENS = 20
# The end of the user's message is where a request for repetition would be.
REQUEST_LIMIT = 2000

_COUNT = re.compile(r"(?<![\w.])(?:\d{1,2},\d{3}|\d{1,5})(?!\d)", re.ASCII)


class LoopWatch:
    """Gives each part of a reply to a detector with the patience that suits it."""

    def __init__(self, chat: Chat) -> None:
        requests = (message.get("content", "") for message in reversed(chat.messages) if message.get("role") == "user")
        request = next(requests, "")[-REQUEST_LIMIT:]
        # Any number in it may say how often to repeat something.
        count = max((int(number.replace(",", "")) for number in _COUNT.findall(request)), default=0)
        asked_for = Patience(count + 1, 0, MOST_WHEN_ASKED_FOR)
        self.in_answer = False
        self._thinking = CycleDetector(IN_THINKING)
        self._answer = CycleDetector(IN_AN_ANSWER, asked_for)
        self._unseen = CycleDetector(IN_AN_ANSWER, asked_for)
        self._last_token = ""
        self._same_tokens = 0

    @property
    def ends_in_one_token(self) -> bool:
        return self._same_tokens >= SAME_TOKENS

    def without_loop(self, thinking: str) -> str:
        """A model that reads its loop goes on with it."""
        return thinking[: len(thinking) - self._thinking.repeated]

    def feed(self, said: Said) -> bool:
        raw = "".join(token["token"] for token in said.logprobs)
        if written := raw or said.thinking + said.text:
            self._same_tokens = self._same_tokens + 1 if written.strip() == self._last_token else 1
            self._last_token = written.strip()
            self.in_answer = bool(said.text)
        if said.text:
            return self._answer.feed(said.text)
        if said.thinking:
            return self._thinking.feed(said.thinking)
        return self._unseen.feed(raw)
