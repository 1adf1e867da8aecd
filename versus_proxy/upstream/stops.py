"""Applies a request's stop sequences to a reply as it streams, in place of the server."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.events import Event, Finished, Logprobs, Text, Thinking
from versus_proxy.upstream.model import Model

# Each is searched for in every chunk.
MOST_STOPS = 256


def stops_of(chat: Chat, model: Model) -> list[str]:
    given = chat.options.get("stop", model.stops)
    if not isinstance(given, list):
        return []
    if len(given) > MOST_STOPS:
        raise ProxyError(f"the request has {len(given):,} stop sequences, and the limit is {MOST_STOPS}")
    return [stop for stop in given if stop and isinstance(stop, str)]


async def stopped_at(
    stops: list[str], reply: AsyncGenerator[list[Event]], end_so_far: Callable[[], Finished]
) -> AsyncGenerator[list[Event]]:
    """Pass a reply on up to the first of `stops` in its text or thinking, and then end the generation."""
    watch = _StopWatch(stops)
    async with aclosing(reply):
        async for events in reply:
            passed: list[Event] = []
            for event in events:
                passed += watch.feed(event)
                if watch.found:
                    end = events[-1] if isinstance(events[-1], Finished) else end_so_far()
                    yield [*passed, replace(end, reason="stop", chunk=end.chunk | {"stop_sequence": watch.found})]
                    return
            yield passed or [Text("", events[-1].chunk)]


class _StopWatch:
    """Holds back the end of a text for as long as it may be the start of a stop sequence."""

    def __init__(self, stops: list[str]) -> None:
        self.found: str | None = None
        self._stops = stops
        self._held: Text | Thinking = Text("")

    def feed(self, event: Event) -> list[Event]:
        if isinstance(event, Logprobs) or (isinstance(event, Text) and not event.text):
            return [event]
        released = self._release() if type(event) is not type(self._held) else []
        if not isinstance(event, Text | Thinking):
            return [*released, event]
        text = self._held.text + event.text
        # The first to be complete is the one that a server would have met.
        met = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if met:
            _, end, self.found = min(met)
        else:
            end = min(_start_of_a_match(text, stop) for stop in self._stops)
        self._held = replace(event, text=text[end:])
        return [*released, replace(event, text=text[:end])] if end else released

    def _release(self) -> list[Event]:
        held, self._held = self._held, Text("")
        return [held] if held.text else []


def _start_of_a_match(text: str, stop: str) -> int:
    """Find where the longest end of `text` begins that `stop` starts with. The text's length if there is none."""
    starts = range(max(0, len(text) - len(stop) + 1), len(text))
    return next((at for at in starts if text[at] == stop[0] and stop.startswith(text[at:])), len(text))
