"""Runs recorded requests through today's guard and turn loop, with no Ollama."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from http import HTTPStatus

from pydantic import ValidationError

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.events import Event
from versus_proxy.dialects.addresses import BY_NAME
from versus_proxy.guard.decisions import Fitted, Refusal
from versus_proxy.guard.guard import Guard
from versus_proxy.guard.sizing import Recalled
from versus_proxy.recording.facts import live_model, outcome_of, recalled_from, stored_repairs
from versus_proxy.recording.format import Recording, RecordingError
from versus_proxy.recording.record import Facts, Outcome, Record, Sent
from versus_proxy.settings import Policy, Settings
from versus_proxy.tokens.counter import TokenCounter, TokenizerError, estimate
from versus_proxy.tokens.vocabulary import from_name, from_vocabulary
from versus_proxy.turn.turn import Turn, ending_of, turns_for
from versus_proxy.upstream.chunks import ReplyReader
from versus_proxy.upstream.failures import error_from_response
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Generation, Rendering, Window, render_key

# The recorded value and today's, by field.
Changes = dict[str, tuple[object, object]]

# After a change in one of these, the recorded replies answer another prompt than today's.
_OTHER_PROMPT = frozenset(["action", "window", "prompt_digest"])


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
        return expected if expected.is_chosen_by_proxy else Window(self._facts.window.tokens, self._facts.window.source)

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

    async def image_tokens(self, like: Generation, key: str, image: str) -> int | None:
        return self._facts.counts.get(key)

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
        """Learn nothing: the next turn's record holds what was learned."""


@dataclass(frozen=True, slots=True)
class Redecided:
    decision: Fitted | Refusal
    # The guard asked for a rendering that wasn't recorded, so its figure is a bound.
    bounded: bool
    # Other tools are shown than were recorded, so Ollama's counts are of other prompts.
    reshaped: bool


@dataclass(frozen=True, slots=True)
class Check:
    turn: int
    model: str
    changes: Changes = field(default_factory=dict)
    bounded: bool = False
    skipped: str | None = None
    # Whether the turn was also run again over Ollama's recorded replies.
    ran_again: bool = False


class Verifier:
    """Decides recorded turns again, with the recorded settings but for those that `overrides` sets."""

    def __init__(self, recording: Recording, overrides: Settings, window: int | None = None) -> None:
        """`window` replaces every turn's, wherever that came from."""
        self._what_if = window
        self._recording = recording
        self._overrides = overrides
        self._counters = RecordedCounters(recording)

    def guard_and_chat(self, record: Record) -> tuple[Guard[RecordedUpstream], Chat]:
        """Decode the turn's chat, and make a guard that knows what the recording guard knew."""
        facts, chat = _facts_and_chat(record)
        settings = self._settings(facts, record.profile)
        recalled = recalled_from(facts)
        if _shows_other_tools(settings, facts):
            recalled = replace(recalled, prefix=None)
        upstream = RecordedUpstream(facts, record.upstream, self._counters, self._what_if)
        return Guard(upstream, RecordedExperience(recalled), settings), chat

    async def decide(self, record: Record, *, never_observe: bool = False) -> Redecided:
        guard, chat = self.guard_and_chat(record)
        decision = await (guard.without_observe() if never_observe else guard).fit(chat)
        bounded = guard.upstream.missed_a_rendering
        if bounded and decision.sizer.counter.exact and not chat.images:
            decision = replace(decision, size=replace(decision.size, label="bound"))
        reshaped = record.facts is not None and _shows_other_tools(guard.settings, record.facts)
        return Redecided(decision, bounded, reshaped)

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
        today = outcome_of(again.decision)
        if record.version == 1:
            today = replace(today, each_cut=[])
        names = [one.name for one in fields(Outcome)]
        changes = _changed({name: (getattr(recorded, name), getattr(today, name)) for name in names})

        runs_again = _has_whole_replies(record) and _OTHER_PROMPT.isdisjoint(changes)
        if runs_again:
            changes |= await self._run_again(record)
        return Check(turn, record.model, changes, again.bounded, ran_again=runs_again)

    async def _run_again(self, record: Record) -> Changes:
        """Run today's turn over the recorded replies, and list what differs."""
        guard, chat = self.guard_and_chat(record)
        turns = turns_for(guard, chat)
        ending = await _run(turns)
        return _changed(
            {
                "repairs": (record.repairs, stored_repairs(repair for turn in turns for repair in turn.repairs)),
                "generations": (len(record.upstream), guard.upstream.generations_asked),
                "ending": (record.ending, ending),
            }
        )

    def _settings(self, facts: Facts, profile: str | None) -> Settings:
        given = self._overrides
        with suppress(ProxyError):
            given = given.for_profile(profile)
        policy = facts.policy | given.model_dump(include=set(Policy.model_fields), exclude_unset=True)
        # The recorded window stands unless an override gives one.
        section = facts.model_settings | {"context_length": None}
        section |= given.for_model(facts.model.name).model_dump(exclude_unset=True)
        try:
            return Settings.model_validate(policy | {"context_length": given.context_length, "models": {"*": section}})
        except ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise RecordingError(f"the recorded settings can't be used: {problem}") from None


async def _run(turns: list[Turn]) -> str:
    """Run the turns of one request, and return its ending."""
    try:
        for turn in turns:
            if turn.chat.stream:
                async for _ in turn.run():
                    pass
            else:
                await turn.whole_reply()
    except NotRecordedError:
        return "unknown"
    except ProxyError:
        return "error"
    return ending_of(turns)


def _has_whole_replies(record: Record) -> bool:
    return bool(record.upstream) and not record.interrupted and not any(sent.masked for sent in record.upstream)


def _changed(pairs: Changes) -> Changes:
    return {name: (then, now) for name, (then, now) in pairs.items() if then != now}


def _facts_and_chat(record: Record) -> tuple[Facts, Chat]:
    body = record.request.body
    if record.facts is None or record.dialect not in BY_NAME or isinstance(body, str):
        raise RecordingError("this turn never reached the guard")
    return record.facts, BY_NAME[record.dialect]().decode(body)


def _shows_other_tools(today: Policy, facts: Facts) -> bool:
    recorded = Policy(**facts.policy)
    rules = ("allow_tools", "deny_tools", "description_limit", "shrink_tools")
    return any(getattr(today, rule) != getattr(recorded, rule) for rule in rules)
