"""Follows Ollama's prompt cache from request to request, to estimate what each had to read, and why."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from versus_proxy.chat import Json
from versus_proxy.guard.decisions import Fitted
from versus_proxy.settings.options import RUNNER_OPTIONS
from versus_proxy.status.conversations import Conversation, Placed
from versus_proxy.status.flags import Sign
from versus_proxy.status.prompts import Prompts
from versus_proxy.upstream.catalog import KEPT_MODELS

# The start of a prompt has changed if less than this share of the one before is left.
STEADY_SHARE = 0.5
# A prompt that took less than this share of the time for reading all of it was in a cache.
CACHED_TIME_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Reading:
    """What one request cost, in estimated tokens, and the signs that it gave."""

    tokens: int
    tokens_alone: int
    signs: list[Sign] = field(default_factory=list)
    changed_options: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Cached:
    """The last request to one model."""

    prompts: Prompts
    # Hashes, by name, of all that makes Ollama reload.
    options: dict[str, int]
    is_side: bool


@dataclass(frozen=True, slots=True)
class _LastTurn:
    prompts: Prompts
    # The fastest reading seen in this conversation, in tokens a nanosecond.
    speed: float


class Caches:
    """Takes each model to have one cache, which holds its last prompt, unless Ollama's own figures show more."""

    def __init__(self) -> None:
        self._by_model: LRUCache[str, _Cached] = LRUCache(KEPT_MODELS)
        self._by_conversation: WeakKeyDictionary[Conversation, _LastTurn] = WeakKeyDictionary()

    def read(self, placed: Placed, fitted: Fitted, prompts: Prompts, figures: Json) -> Reading:
        """`figures` is the last chunk of Ollama's reply."""
        conversation = placed.conversation
        model = fitted.model.weights or fitted.model.digest
        cached = self._by_model.get(model)
        last_turn = self._by_conversation.get(conversation)
        options = _runner_options(fitted)
        changed = [name for name in options if cached and cached.options[name] != options[name]]

        signs: list[Sign] = []
        held = cached.prompts if cached else None
        disturbed = bool(cached and last_turn and cached.prompts is not last_turn.prompts)
        if changed:
            signs.append("reloaded")
            held = None
        elif cached and last_turn and disturbed:
            if _was_still_cached(prompts, last_turn, figures):
                held = last_turn.prompts
            elif cached.is_side and placed.purpose == "turn" and _lost(last_turn.prompts, cached.prompts):
                signs.append("side request")
        tokens, tokens_alone = prompts.read_after(held)

        is_side = placed.purpose == "side" or placed.opening
        self._by_model[model] = _Cached(prompts, options, is_side)
        if placed.purpose == "turn":
            if last_turn and not placed.compacted:
                signs += _changed_parts(last_turn.prompts, prompts)
            speed = last_turn.speed if last_turn else 0.0
            if not disturbed and (duration := _figure(figures, "prompt_eval_duration")):
                speed = max(speed, tokens / duration)
            self._by_conversation[conversation] = _LastTurn(prompts, speed)
        return Reading(tokens, tokens_alone, signs, changed)


def _runner_options(fitted: Fitted) -> dict[str, int]:
    options = {name: fitted.chat.options.get(name) for name in RUNNER_OPTIONS}
    options["num_ctx"] = fitted.window.tokens
    options["shift"] = fitted.chat.body.get("shift") if fitted.model.features.llama_server else None
    return {name: hash(str(value)) for name, value in options.items()}


def _was_still_cached(prompts: Prompts, last_turn: _LastTurn, figures: Json) -> bool:
    """Ollama may have several slots, or keep prompts in main memory."""
    whole, _ = prompts.read_after(None)
    if reused := _figure(figures, "prompt_eval_cached_count"):
        return reused > whole * STEADY_SHARE
    duration = _figure(figures, "prompt_eval_duration")
    return bool(duration and last_turn.speed) and duration * last_turn.speed < whole * CACHED_TIME_SHARE


def _lost(before: Prompts, after: Prompts) -> bool:
    return before.sent.cost_shared_with(after.sent) < before.sent.cost * STEADY_SHARE


def _changed_parts(before: Prompts, after: Prompts) -> list[Sign]:
    if before.sent.system_key != after.sent.system_key:
        return ["system prompt"]
    # What changes along with the cuts is the doing of a trim, not of the client.
    if before.cut_tokens != after.cut_tokens:
        return []
    if before.sent.tools_key != after.sent.tools_key:
        return ["tools"]
    return ["history"] if _lost(before, after) else []


def _figure(figures: Json, name: str) -> int:
    value = figures.get(name)
    return value if isinstance(value, int) and value > 0 else 0
