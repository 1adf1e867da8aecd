"""Learns from the server's own counts: a margin for each model, and the sizes of recent prompts."""

import math
from dataclasses import replace
from typing import Protocol

from cachetools import FIFOCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Chat
from versus_proxy.chat.threads import in_thread_if_large
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.sizing import CountedPrefix, Margin, Recalled
from versus_proxy.history.keys import prefix_keys
from versus_proxy.state import Store, StoredCorrections
from versus_proxy.tokens.guess import LEAST_WEIGHTS, Guess
from versus_proxy.upstream.model import Model

LARGEST_RATIO = 1.0
# A ratio is rounded up to a multiple of this, so that it seldom changes. Below it, it is dropped.
RATIO_STEP = 0.005
# A trimmed conversation keeps its guess until that is off by this share.
HELD_GUESS_ERROR = 0.06
KEPT_PREFIXES = 512


class Experience(Protocol):
    """What the guard knows from earlier turns. `tokenizer` is the one that the settings name for the model."""

    async def recall(self, chat: Chat, model: Model, tokenizer: str | None) -> Recalled: ...

    def learn(self, fitted: Fitted, actual: int, tokenizer: str | None) -> None: ...


class Calibration:
    """Compares our figures with the server's, and keeps what that teaches."""

    def __init__(self, store: Store[StoredCorrections], log: FilteringBoundLogger) -> None:
        self._store = store
        self._log = log
        self._prefixes = CountedPrefixes()
        # By the key of a trimmed history. Any change of a guess moves every cut, so a conversation keeps its own.
        self._held_guesses: FIFOCache[int, Guess] = FIFOCache(KEPT_PREFIXES)

    async def recall(self, chat: Chat, model: Model, tokenizer: str | None) -> Recalled:
        key = model.counting_key(tokenizer)
        keys = await in_thread_if_large(lambda: prefix_keys(chat, key), chat.sent_bytes)
        prefix = self._prefixes.longest(keys)
        if prefix and not _is_bound_for(prefix, chat, model):
            prefix = None
        known = self._store.get(key) or StoredCorrections()
        held = (self._held_guesses.get(one) for one in reversed(keys) if self._held_guesses)
        guess = next(filter(None, held), Guess.of(known.guess))
        return Recalled(_margin_in(known), prefix, keys[-1], known.rule, guess)

    def learn(self, fitted: Fitted, actual: int, tokenizer: str | None) -> None:
        ours = fitted.size
        may_be_clipped = fitted.observed and ours.tokens > fitted.budget.prompt
        # Ollama runs structured output twice, adding the thinking to the prompt.
        if may_be_clipped or fitted.chat.structured:
            return
        key = fitted.model.counting_key(tokenizer)
        if fitted.sizer.guess:
            self._teach_guess(key, fitted, actual)
            return
        self._remember_prefix(fitted, actual)
        if actual > ours.tokens:
            figures = {"model": fitted.chat.model, "ours": ours.tokens, "ollama": actual}
            self._log.warning("Ollama counted more than we allowed for", **figures)
        known = self._store.get(key) or StoredCorrections()
        margin = _next_margin(_margin_in(known), fitted, actual)
        if margin != _margin_in(known):
            self._store.put(key, replace(known, ratio=margin.ratio, is_confirmed=margin.is_confirmed))

    def _teach_guess(self, key: str, fitted: Fitted, actual: int) -> None:
        known = self._store.get(key) or StoredCorrections()
        guess, recalled = Guess.of(known.guess), fitted.sizer.recalled
        held = recalled.guess
        # Before 0.17.5, MLX left cached tokens out of its figure.
        if (measures := fitted.size.measures) and actual >= Guess(LEAST_WEIGHTS).tokens(measures) > 0:
            guess = guess.after(measures, actual)
            self._store.put(key, replace(known, guess=guess.figures))
            if abs(held.tokens(measures) / actual - 1) > HELD_GUESS_ERROR:
                held = guess.scaled(actual / guess.tokens(measures))
            held = replace(held, doubts=guess.doubts)
        if fitted.cuts:
            self._held_guesses[recalled.history_key] = held

    def _remember_prefix(self, fitted: Fitted, actual: int) -> None:
        sizer = fitted.sizer
        # Some runners leave cached tokens out of their figure, which must not pass for the prompt's size.
        if fitted.chat is fitted.request.chat and actual >= sizer.least_count(fitted.chat):
            self._prefixes.remember(sizer.recalled.history_key, actual)


def _next_margin(margin: Margin, fitted: Fitted, actual: int) -> Margin:
    """Raise the margin after a miss, and halve it after a count that agrees."""
    ours = fitted.size
    missed_by = actual / max(1, ours.without_margin) - 1 if actual > ours.tokens else 0
    if fitted.after_rejection:
        missed_by = max(missed_by, fitted.sizer.recalled.margin.ratio)
    if missed_by:
        # A first miss may be odd text. A bound may miss for the template's sake, and an image's price is a guess.
        is_confirmed = margin.ratio > 0 and ours.method != "bound" and not fitted.chat.images
        return Margin(min(LARGEST_RATIO, math.ceil(missed_by / RATIO_STEP) * RATIO_STEP), is_confirmed)
    # A trimmed prompt may agree only because the margin had the odd text cut.
    if actual > ours.without_margin or fitted.cuts:
        return margin
    return replace(margin, ratio=margin.ratio / 2) if margin.ratio > 2 * RATIO_STEP else Margin()


def _margin_in(known: StoredCorrections | None) -> Margin:
    return Margin(min(LARGEST_RATIO, known.ratio), known.is_confirmed) if known else Margin()


def learned_about(store: Store[StoredCorrections], model: Model, tokenizer: str | None) -> list[str]:
    """Describe for the user what has been learned of a model's counts."""
    known = store.read(model.counting_key(tokenizer))
    sentences = []
    if ratio := _margin_in(known).ratio:
        sentences.append(
            f"Ollama has counted more than we did, so {ratio:.1%} is added. That halves with each count that agrees."
        )
    if known and known.rule:
        sentences.append(f"Ollama splits its text by the rule {known.rule!r}, whatever the metadata says.")
    return sentences


class CountedPrefixes:
    """Remembers Ollama's count of a history by its key, and finds the longest one that a new history starts with."""

    def __init__(self) -> None:
        self._tokens: FIFOCache[int, int] = FIFOCache(KEPT_PREFIXES)

    def longest(self, keys: list[int]) -> CountedPrefix | None:
        for length in range(len(keys), 0, -1):
            if tokens := self._tokens.get(keys[length - 1]):
                return CountedPrefix(length, tokens)
        return None

    def remember(self, key: int, tokens: int) -> None:
        self._tokens[key] = tokens


def _is_bound_for(prefix: CountedPrefix, chat: Chat, model: Model) -> bool:
    """True if the prefix's count and the new messages together are an upper bound for `chat`.

    Some templates write the tools or the system prompt into a user's message only while that is the last one.
    """
    if model.renderer or chat.messages[-1].get("role") == "tool":
        return True
    return chat.messages[prefix.messages - 1].get("role") == "user" or prefix.messages == len(chat.messages)
