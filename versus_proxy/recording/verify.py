"""Runs recorded requests through today's guard, with no Ollama."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.dialects.routes import BY_NAME
from versus_proxy.guard.fit import Decision, acting, fit
from versus_proxy.guard.meter import Meter
from versus_proxy.guard.shape import shape
from versus_proxy.guard.window import Window, choose_window
from versus_proxy.ollama.side import render_key
from versus_proxy.recording.format import Recording, RecordingError
from versus_proxy.recording.record import Facts, Outcome, Record
from versus_proxy.settings import ModelSettings, Policy, Settings
from versus_proxy.tokens.counter import Counter, TokenizerError, estimate
from versus_proxy.tokens.named import from_name
from versus_proxy.tokens.vocabulary import from_vocabulary


@dataclass(frozen=True, slots=True)
class Redecided:
    chat: Chat
    meter: Meter
    decision: Decision
    # The guard asked for a rendering that wasn't recorded, so its figure is a bound.
    bounded: bool
    # Other tools are shown than were recorded, so Ollama's counts are of other prompts.
    reshaped: bool


@dataclass(frozen=True, slots=True)
class Check:
    turn: int
    model: str
    # The recorded value and today's, by field.
    changes: dict[str, tuple[object, object]] = field(default_factory=dict)
    bounded: bool = False
    skipped: str | None = None


class Guard:
    """Decides with the recorded settings, but for those that `overrides` sets."""

    def __init__(self, recording: Recording, overrides: Settings, window: int | None = None) -> None:
        """`window` replaces every turn's, wherever that came from."""
        self._what_if = window
        self._recording = recording
        self._overrides = overrides
        self._counters: dict[object, Counter] = {}

    async def decide(self, record: Record, *, never_observe: bool = False) -> Redecided:
        facts, body = record.facts, record.request.body
        if facts is None or record.dialect not in BY_NAME or isinstance(body, str):
            raise RecordingError("this turn never reached the guard")
        policy, section = self._policy(facts, record.profile), self._section(facts)
        dialect = BY_NAME[record.dialect]()
        chat = shape(dialect.for_model(dialect.decode(body), facts.model), section, policy)
        reshaped, unrecorded = _tool_rules(policy) != _tool_rules(Policy(**facts.policy)), []

        async def render(chat: Chat) -> str | None:
            if (key := render_key(chat)) not in facts.renderings and facts.can_render:
                unrecorded.append(key)
            return facts.renderings.get(key)

        meter = Meter(
            model=facts.model,
            counter=self._counter(facts, section.tokenizer),
            render=render,
            image_tokens=section.image_tokens or policy.image_tokens,
            corrections=facts.corrections,
            anchor=None if reshaped else facts.anchor,
            renders=facts.can_render,
        )
        decision = await fit(chat, meter, self._window(facts, chat), acting(policy) if never_observe else policy)
        if unrecorded and meter.counter.exact and not chat.images:
            decision = replace(decision, count=replace(decision.count, label="bound"))
        return Redecided(chat, meter, decision, bool(unrecorded), reshaped)

    async def checks(self) -> AsyncIterator[Check]:
        for turn, record in self._recording.chats():
            if record.facts is None:
                yield Check(turn, record.model, skipped="it never reached the guard")
            elif record.masked:
                yield Check(turn, record.model, skipped="masked text can't be counted")
            else:
                yield await self._check(turn, record, record.facts.first_decision)

    async def _check(self, turn: int, record: Record, recorded: Outcome) -> Check:
        try:
            again = await self.decide(record)
        except RecordingError:
            raise
        except ProxyError as error:
            return Check(turn, record.model, {"error": (None, error.message)})
        then, now = asdict(recorded), asdict(Outcome.of(again.decision))
        return Check(turn, record.model, {k: (then[k], now[k]) for k in then if then[k] != now[k]}, again.bounded)

    def _policy(self, facts: Facts, profile: str | None) -> Policy:
        given = self._overrides
        with suppress(ProxyError):
            given = given.model_copy(update=given.for_profile(profile).model_dump(exclude_unset=True))
        return Policy(**facts.policy | given.model_dump(include=set(Policy.model_fields), exclude_unset=True))

    def _section(self, facts: Facts) -> ModelSettings:
        given = self._overrides.for_model(facts.model.name).model_dump(exclude_unset=True)
        return ModelSettings(**facts.model_settings | given)

    def _window(self, facts: Facts, chat: Chat) -> Window:
        if self._what_if:
            return Window(min(self._what_if, facts.model.trained or self._what_if), "context-length")
        chosen = choose_window(facts.model, chat.options, self._overrides, None)
        return chosen if chosen.ours else facts.window

    def _counter(self, facts: Facts, named: str | None) -> Counter:
        # A named tokenizer that the recording proxy couldn't use isn't tried here either.
        named = None if named == facts.model_settings.get("tokenizer") != facts.tokenizer else named
        key = (named, facts.vocabulary, facts.model.version, facts.corrections.rule)
        if key not in self._counters:
            try:
                self._counters[key] = from_name(named) if named else self._from_vocabulary(facts)
            except TokenizerError as error:
                raise RecordingError(f"the tokenizer can't be built: {error}") from None
        return self._counters[key]

    def _from_vocabulary(self, facts: Facts) -> Counter:
        if facts.tokenizer == (rough := estimate()).name:
            return rough
        vocabulary = self._recording.vocabulary(facts.vocabulary) if facts.vocabulary else {}
        return from_vocabulary(vocabulary, ollama_version=facts.model.version, rule=facts.corrections.rule)


def _tool_rules(policy: Policy) -> tuple[object, ...]:
    return policy.allow_tools, policy.deny_tools, policy.description_limit
