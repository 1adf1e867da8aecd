"""One recorded turn as the guard's upstream, so that the turn can be decided and run again with no Ollama."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from http import HTTPStatus

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Event
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.sizing.sizer import Recalled
from versus_proxy.recording.facts import live_model
from versus_proxy.recording.format import Recording, RecordingError
from versus_proxy.recording.record import Facts, Sent
from versus_proxy.tokens.counter import TokenCounter, TokenizerError, estimate
from versus_proxy.tokens.named import from_name
from versus_proxy.tokens.vocabulary import from_vocabulary
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Generation, Rendering
from versus_proxy.upstream.renderings import render_key
from versus_proxy.upstream.replies import ReplyReader
from versus_proxy.upstream.window import Window
from versus_proxy.upstream.wordings import error_from_response


class NotRecordedError(Exception):
    """Today's turn asks for more generations than the recorded one made."""


class RecordedCounters:
    """Builds the tokenizers of one recording, each once."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._built: dict[object, TokenCounter] = {}

    def get(self, facts: Facts, model: Model, named: str | None, rule: str | None) -> TokenCounter:
        if named == facts.model_settings.get("tokenizer") and named != facts.tokenizer:
            # The recording proxy couldn't use it, so it isn't tried here either.
            named = None
        key = (named, facts.vocabulary, model.features, rule)
        if key not in self._built:
            try:
                self._built[key] = from_name(named) if named else self._from_vocabulary(facts, model, rule)
            except TokenizerError as error:
                raise RecordingError(f"the tokenizer can't be built: {error}") from None
        return self._built[key]

    def _from_vocabulary(self, facts: Facts, model: Model, rule: str | None) -> TokenCounter:
        if facts.tokenizer == estimate().name:
            return estimate()
        vocabulary = self._recording.vocabulary(facts.vocabulary) if facts.vocabulary else {}
        return from_vocabulary(vocabulary, llama_server=model.features.llama_server, rule=rule)


class RecordedUpstream:
    """Answers as Ollama did in one turn."""

    def __init__(self, facts: Facts, sent: list[Sent], counters: RecordedCounters, window: int | None = None) -> None:
        """`window` replaces the turn's, wherever that came from."""
        # Whether the guard has asked for a rendering that wasn't recorded.
        self.missed_a_rendering = False
        self.generations_asked = 0
        self._facts = facts
        self._generations = iter(sent)
        self._counters = counters
        self._what_if = window

    async def describe(self, name: str, runner: str = "") -> Model:
        model = live_model(self._facts.model)
        return replace(model, features=replace(model.features, renders=self._facts.can_render))

    def default_window(self, model: Model) -> int | None:
        return self._facts.window.tokens

    async def window(
        self, model: Model, chat: Chat, expected: Window, *, may_differ: bool = False, doubt: bool = False
    ) -> Window:
        if self._what_if:
            return Window(min(self._what_if, model.trained or self._what_if), "context-length")
        return expected if expected.ours else Window(self._facts.window.tokens, self._facts.window.source)

    def counter(self, model: Model, named: str | None, rule: str | None) -> asyncio.Future[TokenCounter]:
        built = asyncio.Future[TokenCounter]()
        built.set_result(self._counters.get(self._facts, model, named, rule))
        return built

    async def render(self, model: Model, chat: Chat) -> Rendering | None:
        key = render_key(chat)
        if key not in self._facts.renderings:
            self.missed_a_rendering = True
        text = self._facts.renderings.get(key)
        return None if text is None else Rendering(text, self._facts.counts.get(key))

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        """The recorded generations, in their order."""
        self.generations_asked += 1
        sent = next(self._generations, None)
        if sent is None:
            raise NotRecordedError
        body = sent.response.text.encode(errors="surrogateescape")
        if sent.response.status != HTTPStatus.OK:
            raise error_from_response(body, sent.response.status, f"Ollama answered {sent.response.status}")
        for events in ReplyReader("the recording").feed(body + b"\n"):
            yield events


@dataclass(frozen=True, slots=True)
class RecordedExperience:
    """What the proxy had learned when the turn was recorded."""

    recalled: Recalled

    async def recall(self, chat: Chat, model: Model, tokenizer: str | None) -> Recalled:
        return self.recalled

    def learn(self, fitted: Fitted, actual: int, tokenizer: str | None) -> None:
        """The next turn's record has what was learned."""
