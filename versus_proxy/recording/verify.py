"""Runs recorded requests through today's guard, with no Ollama."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.dialects.routes import BY_NAME
from versus_proxy.guard.decisions import Fitted, Refusal
from versus_proxy.guard.guard import Guard
from versus_proxy.recording.facts import outcome_of, recalled_from
from versus_proxy.recording.format import Recording, RecordingError
from versus_proxy.recording.record import Facts, Outcome, Record
from versus_proxy.recording.upstream import RecordedCounters, RecordedExperience, RecordedUpstream
from versus_proxy.settings import Policy, Settings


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
    # The recorded value and today's, by field.
    changes: dict[str, tuple[object, object]] = field(default_factory=dict)
    bounded: bool = False
    skipped: str | None = None


class Verifier:
    """Decides recorded turns again, with the recorded settings but for those that `overrides` sets."""

    def __init__(self, recording: Recording, overrides: Settings, window: int | None = None) -> None:
        """`window` replaces every turn's, wherever that came from."""
        self._what_if = window
        self._recording = recording
        self._overrides = overrides
        self._counters = RecordedCounters(recording)

    def restage(self, record: Record) -> tuple[Guard[RecordedUpstream], Chat]:
        """The turn's chat, and a guard that knows what the recording one knew."""
        facts, chat = _facts_and_chat(record)
        settings = self._settings(facts, record.profile)
        recalled = recalled_from(facts)
        if _shows_other_tools(settings, facts):
            recalled = replace(recalled, prefix=None)
        upstream = RecordedUpstream(facts, record.upstream, self._counters, self._what_if)
        return Guard(upstream, RecordedExperience(recalled), settings), chat

    async def decide(self, record: Record, *, never_observe: bool = False) -> Redecided:
        guard, chat = self.restage(record)
        decision = await (guard.acting() if never_observe else guard).fit(chat)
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
        then = asdict(recorded)
        now = asdict(outcome_of(again.decision))
        changes = {name: (then[name], now[name]) for name in then if then[name] != now[name]}
        return Check(turn, record.model, changes, again.bounded)

    def _settings(self, facts: Facts, profile: str | None) -> Settings:
        given = self._overrides
        with suppress(ProxyError):
            given = given.for_profile(profile)
        policy = facts.policy | given.model_dump(include=set(Policy.model_fields), exclude_unset=True)
        # The recorded window stands unless an override gives one.
        section = facts.model_settings | {"context_length": None}
        section |= given.for_model(facts.model.name).model_dump(exclude_unset=True)
        return Settings.model_validate(policy | {"context_length": given.context_length, "models": {"*": section}})


def _facts_and_chat(record: Record) -> tuple[Facts, Chat]:
    body = record.request.body
    if record.facts is None or record.dialect not in BY_NAME or isinstance(body, str):
        raise RecordingError("this turn never reached the guard")
    return record.facts, BY_NAME[record.dialect]().decode(body)


def _shows_other_tools(today: Policy, facts: Facts) -> bool:
    recorded = Policy(**facts.policy)
    rules = ("allow_tools", "deny_tools", "description_limit")
    return any(getattr(today, rule) != getattr(recorded, rule) for rule in rules)
