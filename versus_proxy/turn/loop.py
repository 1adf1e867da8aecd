"""The loop: fit, generate, watch, and again if a follow-up asks for it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Event
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.decisions import Fitted, Refusal
from versus_proxy.guard.guard import Guard
from versus_proxy.guard.upstream import Upstream
from versus_proxy.turn.attempt import Attempt, Ending
from versus_proxy.turn.endings import last_events
from versus_proxy.turn.follow_ups import follow_up
from versus_proxy.turn.too_long import rejections
from versus_proxy.turn.usage import shown_prompt_tokens, usage_for


class Turn:
    """Answers one request of the client's. That may take several generations, and has one ending."""

    def __init__(self, guard: Guard[Upstream], chat: Chat) -> None:
        self.chat = chat
        self.decisions: list[Fitted | Refusal] = []
        self.attempts: list[Attempt] = []
        self.repairs: list[Repair] = []
        self.ending: Ending | None = None
        self._guard = guard

    @property
    def expected_prompt_tokens(self) -> int:
        """Our own count, for a dialect that reports usage before Ollama has."""
        if not self.attempts:
            return 0
        fitted = self.attempts[-1].fitted
        return shown_prompt_tokens(fitted, fitted.size.tokens)

    async def run(self) -> AsyncGenerator[list[Event]]:
        """The reply's events, of which the last is the only `Finished`. A refusal or a failure raises."""
        guard = self._guard
        next_chat: Chat | None = self.chat
        while next_chat:
            attempt = await self._begin(next_chat)
            async with aclosing(attempt.watch(guard.upstream.generate(attempt.fitted.outgoing()))) as reply:
                async for events in reply:
                    yield events
            if attempt.finished and attempt.finished.prompt_tokens:
                guard.learn(attempt.fitted, attempt.finished.prompt_tokens)
            next_chat = follow_up(self.chat, self.attempts)

        self.ending = attempt.ending
        for events in last_events(attempt, await usage_for(attempt.fitted, guard.settings)):
            yield events

    async def _begin(self, chat: Chat) -> Attempt:
        decision = await self._guard.fit(chat, rejections(self.attempts))
        self.decisions.append(decision)
        if isinstance(decision, Refusal):
            raise decision.error
        self.attempts.append(Attempt(decision, self._guard.settings))
        return self.attempts[-1]
