"""One generation, and what came of it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

from versus_proxy.chat import ProxyError
from versus_proxy.chat.events import Event, Finished, Text, Thinking
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.upstream import PromptTooLongError, UnreadableCallError
from versus_proxy.settings import Policy
from versus_proxy.turn.collapse import CollapseDetector

Ending = Literal["done", "wall", "loop"]


class Attempt:
    """Watches one generation: passes its events on, keeps its end back, and notes how it went."""

    def __init__(self, fitted: Fitted, policy: Policy) -> None:
        self.fitted = fitted
        self.chunks = 0
        self.spoke = False
        self.looped = False
        # Ollama's own end, and the events that came in one chunk with it.
        self.finished: Finished | None = None
        self.closing: list[Event] = []
        self.too_long: PromptTooLongError | None = None
        self.cut_call: UnreadableCallError | None = None
        self._detector = CollapseDetector() if policy.stop_loops and not fitted.observed else None

    @property
    def ending(self) -> Ending:
        if self.looped:
            return "loop"
        ran_out = self.finished is not None and self.finished.reason == "length" and self.fitted.capped
        return "wall" if ran_out or self.cut_call else "done"

    async def watch(self, reply: AsyncGenerator[list[Event]]) -> AsyncGenerator[list[Event]]:
        try:
            async with aclosing(reply):
                async for events in reply:
                    self._note(events)
                    if not self.finished:
                        yield events
                    if self.looped:
                        return
        except PromptTooLongError as error:
            if self.chunks or self.fitted.observed:
                raise
            self.too_long = error
        except UnreadableCallError as error:
            if not (error.unfinished and self.fitted.capped and self.fitted.chat.takes_notices):
                raise
            self.cut_call = error
        else:
            if not self.finished:
                raise ProxyError("Ollama ended the reply without finishing it", 502)

    def _note(self, events: list[Event]) -> None:
        self.chunks += 1
        if any(isinstance(event, Text) and event.text for event in events):
            self.spoke = True
        if isinstance(events[-1], Finished):
            self.finished = events[-1]
            self.closing = events[:-1]
        elif self._detector:
            written = "".join(event.text for event in events if isinstance(event, Text | Thinking))
            self.looped = self._detector.feed(written)
