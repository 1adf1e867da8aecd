"""Learning from Ollama's own counts."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Protocol

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.sizing.misses import Comparison, after_count, after_rejection, corrections_for
from versus_proxy.guard.sizing.prefixes import CountedPrefixes, bounds
from versus_proxy.guard.sizing.size import Margin
from versus_proxy.guard.sizing.sizer import PromptSizer, Recalled
from versus_proxy.guard.work import maybe_in_thread
from versus_proxy.history.keys import prefix_keys
from versus_proxy.state.format import StoredCorrections
from versus_proxy.state.store import Store
from versus_proxy.tokens.stopping import stopped_on_cancel
from versus_proxy.upstream.model import Model

# A miss within this is odd text, under any rule.
RULE_TOLERANCE = 0.01
# A start and an end token.
RULE_TOLERANCE_TOKENS = 2


class Experience(Protocol):
    """What the guard knows from earlier turns. `tokenizer` is the one that the settings name for the model."""

    async def recall(self, chat: Chat, model: Model, tokenizer: str | None) -> Recalled: ...

    def learn(self, fitted: Fitted, actual: int, tokenizer: str | None) -> None: ...


class Calibration:
    """Compares our figures with Ollama's, and keeps what that teaches."""

    def __init__(self, store: Store[StoredCorrections], log: FilteringBoundLogger) -> None:
        self._store = store
        self._log = log
        self._prefixes = CountedPrefixes()
        self._rule_searches: dict[str, asyncio.Task[None]] = {}

    async def recall(self, chat: Chat, model: Model, tokenizer: str | None) -> Recalled:
        key = _key(model, tokenizer)
        keys = await maybe_in_thread(lambda: prefix_keys(chat, key), chat)
        corrections = corrections_for(self._store.get(key) or StoredCorrections(), chat.messages)
        prefix = self._prefixes.longest(keys)
        if prefix and not bounds(prefix, chat, model):
            prefix = None
        return Recalled(corrections, prefix, keys[-1])

    def learn(self, fitted: Fitted, actual: int, tokenizer: str | None) -> None:
        may_be_clipped = fitted.observed and fitted.size.tokens > fitted.budget.prompt
        # Ollama runs structured output twice, adding the thinking to the prompt.
        if may_be_clipped or fitted.chat.structured:
            return
        key = _key(fitted.model, tokenizer)
        self._remember_prefix(fitted, actual)
        if actual > fitted.size.tokens:
            self._log.warning(
                "Ollama counted more than we allowed for",
                model=fitted.chat.model,
                ours=fitted.size.tokens,
                ollama=actual,
            )
        self._update(key, partial(_after_generation, fitted=fitted, actual=actual))
        self._doubt_rule(key, fitted, actual)

    def _update(self, key: str, change: Callable[[StoredCorrections], StoredCorrections]) -> None:
        known = self._store.get(key) or StoredCorrections()
        if change(known) != known:
            # Another proxy may have written since.
            self._store.put(key, change(self._store.read(key) or known))

    def _remember_prefix(self, fitted: Fitted, actual: int) -> None:
        sizer = fitted.sizer
        whole = fitted.chat is fitted.asked and sizer.model.features.refuses_overflow
        # Some runners leave cached tokens out of their figure, which must not pass for the prompt's size.
        if whole and actual >= sizer.plausible(fitted.chat):
            self._prefixes.remember(sizer.recalled.history_key, actual)

    def _doubt_rule(self, key: str, fitted: Fitted, actual: int) -> None:
        """The metadata is a good guess at the split rule; Ollama's own count is the proof."""
        sizer = fitted.sizer
        missed = abs(actual - fitted.size.uncorrected) > max(RULE_TOLERANCE_TOKENS, actual * RULE_TOLERANCE)
        if not missed or not sizer.counter.rule or key in self._rule_searches:
            return
        rendered = sizer.rendering_of(fitted.chat)
        if rendered and not fitted.chat.images:
            self._rule_searches[key] = asyncio.create_task(self._find_rule(key, sizer, rendered, actual))

    async def _find_rule(self, key: str, sizer: PromptSizer, rendered: str, actual: int) -> None:
        try:
            with stopped_on_cancel():
                rule = await sizer.upstream.split_rule(sizer.model, rendered, actual)
        except ProxyError:
            del self._rule_searches[key]
            return
        if rule:
            self._log.warning(
                "Ollama splits text by another rule than its metadata says", model=sizer.model.name, rule=rule
            )
            self._update(key, lambda known: replace(known, margins={}, misses=[], rule=rule))
            # It may have matched by chance, and then a later miss must be able to undo it.
            del self._rule_searches[key]


def _key(model: Model, tokenizer: str | None) -> str:
    return f"{model.digest} {model.ollama_version} {tokenizer}"


def _after_generation(known: StoredCorrections, fitted: Fitted, actual: int) -> StoredCorrections:
    if fitted.after_rejection:
        margins = fitted.sizer.recalled.corrections.conversation
        priced_by_us = bool(fitted.asked.images) and not fitted.sizer.image_tokens
        return after_rejection(known, fitted.asked.messages, margins, with_images=priced_by_us)
    return after_count(known, Comparison(fitted.asked.messages, fitted.size, actual, cut=bool(fitted.cuts)))


def learned_about(store: Store[StoredCorrections], model: Model, tokenizer: str | None) -> list[str]:
    """What has been learned of a model's counts, as sentences for the user."""
    known = store.read(_key(model, tokenizer)) or StoredCorrections()
    general = reduce(Margin.at_least, corrections_for(known, []).margins.values(), Margin())
    sentences = []
    if general != Margin():
        sentences.append(
            f"Ollama has counted more than we did, so up to {general.ratio:.1%} and {general.extra} tokens are added. "
            "That halves with each count that agrees."
        )
    if known.misses:
        sentences.append(f"Conversations with a margin of their own, after a low count: {len(known.misses)}.")
    if known.rule:
        sentences.append(f"Ollama splits its text by the rule {known.rule!r}, whatever the metadata says.")
    return sentences
