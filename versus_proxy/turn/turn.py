"""The loop: fit, generate, watch, and again if that can help."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Event
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.decisions import Fitted, Refusal
from versus_proxy.guard.guard import Guard
from versus_proxy.turn.attempt import Attempt
from versus_proxy.turn.endings import Conclusion, Ending
from versus_proxy.turn.finder import with_thought_moved
from versus_proxy.turn.follow_ups.closing import with_thought_ended
from versus_proxy.turn.follow_ups.correction import with_correction
from versus_proxy.turn.follow_ups.retries import is_worth_another_try
from versus_proxy.turn.follow_ups.too_long import after_rejection
from versus_proxy.turn.follow_ups.wall import with_more_room
from versus_proxy.turn.usage import shown_end, shown_prompt_tokens
from versus_proxy.turn.watch.shown import Shown
from versus_proxy.upstream.protocol import Upstream


class Turn:
    """Answers one request of the client's. That may take several generations, and has one ending."""

    def __init__(self, guard: Guard[Upstream], chat: Chat) -> None:
        self.chat = chat
        self.decisions: list[Fitted | Refusal] = []
        self.attempts: list[Attempt] = []
        self.ending: Ending | None = None
        # What the user is told. They quote nothing of the prompt or the reply.
        self.notices: list[str] = []
        self._guard = guard
        self._shown = Shown()

    @property
    def repairs(self) -> list[Repair]:
        of_history = self.decisions[0].asked.mended if self.decisions else ()
        return [*of_history, *(repair for attempt in self.attempts for repair in attempt.repairs)]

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
        decision: Fitted | Refusal | None = await guard.fit(self.chat)
        while decision:
            attempt = self._begin(decision)
            async with aclosing(attempt.watch(self._generate(attempt))) as reply:
                async for events in reply:
                    yield events
            # A prompt with a correction in it will never be seen again.
            if attempt.finished and attempt.finished.prompt_tokens and not attempt.earlier:
                guard.learn(attempt.fitted, attempt.finished.prompt_tokens)
            decision = await self._follow_up(attempt)
            if decision and attempt.closing:
                yield attempt.closing

        conclusion = Conclusion(self.attempts, self._shown)
        self.ending = conclusion.ending
        self.notices = conclusion.notices
        for events in conclusion.last_events(await shown_end(self.attempts, guard.settings)):
            yield events

    async def whole_reply(self) -> list[Event]:
        """For a client that doesn't stream, so that nothing has been sent before all is known."""
        events = [event async for together in self.run() for event in together]
        if self.attempts[-1].mends and (moved := with_thought_moved(events, self.chat)):
            self.attempts[-1].gate.repairs.append(Repair("thinking_from_text"))
            return moved
        return events

    def _begin(self, decision: Fitted | Refusal) -> Attempt:
        self.decisions.append(decision)
        if isinstance(decision, Refusal):
            raise decision.error
        self.notices = list(decision.notices)
        faults = [attempt.fault for attempt in self.attempts if attempt.fault]
        self.attempts.append(Attempt(decision, self._guard.settings, self._shown, faults))
        return self.attempts[-1]

    def _generate(self, attempt: Attempt) -> AsyncGenerator[list[Event]]:
        request = attempt.request()
        if len(self.attempts) == 1 and self._guard.settings.on_overflow == "trim":
            request = replace(request, may_be_trimmed_later=True)
        return self._guard.upstream.generate(request)

    async def _follow_up(self, attempt: Attempt) -> Fitted | Refusal | None:
        """The decision on the next generation, if there is to be one."""
        if attempt.too_long:
            return await after_rejection(self._guard, self.chat, self.attempts)
        fault = attempt.fault
        if not fault or not is_worth_another_try(attempt, fault, self._shown):
            return None
        if fault.thought:
            return await with_thought_ended(self._guard, self.attempts)
        if fault.kind == "wall":
            return await with_more_room(self._guard, attempt, self._shown)
        return await with_correction(self._guard, attempt, self._shown)
