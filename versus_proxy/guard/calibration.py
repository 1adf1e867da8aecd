"""Learning from Ollama's own counts."""

import asyncio
from dataclasses import replace
from typing import Protocol

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.model import Model
from versus_proxy.guard.prefixes import CountedPrefixes, prefix_keys
from versus_proxy.guard.size import Corrections, Margin
from versus_proxy.guard.sizer import PromptSizer, Recalled
from versus_proxy.guard.work import maybe_in_thread
from versus_proxy.state.format import StoredCorrections, StoredMargin
from versus_proxy.state.store import Store

# Ollama's Go tokenizer differs by less than this on long runs of one character, under any rule.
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
        keys = await maybe_in_thread(lambda: prefix_keys(chat, key), parts=len(chat.messages) + len(chat.tools))
        return Recalled(_live(self._store.get(key)), self._prefixes.longest(keys), keys[-1])

    def learn(self, fitted: Fitted, actual: int, tokenizer: str | None) -> None:
        may_be_clipped = fitted.observed and fitted.size.tokens > fitted.budget.prompt
        # Ollama runs structured output twice, adding the thinking to the prompt.
        if may_be_clipped or fitted.chat.structured:
            return
        key = _key(fitted.sizer.model, tokenizer)
        self._remember_prefix(fitted, actual)
        if actual > fitted.size.tokens:
            self._allow_for_miss(key, fitted, actual)
        self._doubt_rule(key, fitted, actual)

    def _remember_prefix(self, fitted: Fitted, actual: int) -> None:
        sizer = fitted.sizer
        whole = fitted.chat is fitted.asked and sizer.model.features.refuses_overflow
        # Some runners leave cached tokens out of their figure, which must not pass for the prompt's size.
        if whole and actual >= sizer.plausible(fitted.chat):
            self._prefixes.remember(sizer.recalled.history_key, actual)

    def _allow_for_miss(self, key: str, fitted: Fitted, actual: int) -> None:
        self._log.warning(
            "Ollama counted more than we allowed for; allowing for it from now on",
            model=fitted.chat.model,
            ours=fitted.size.tokens,
            ollama=actual,
        )
        known = _live(self._store.read(key) or self._store.get(key))
        raised = known.covering(fitted.size, actual, images=fitted.chat.images, image_tokens=fitted.sizer.costs.image)
        self._store.put(key, _stored(raised))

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
            rule = await sizer.upstream.split_rule(sizer.model, rendered, actual)
        except ProxyError:
            del self._rule_searches[key]
            return
        if rule:
            self._log.warning(
                "Ollama splits text by another rule than its metadata says", model=sizer.model.name, rule=rule
            )
            self._store.put(key, replace(self._store.get(key) or StoredCorrections(), margins={}, rule=rule))


def _key(model: Model, tokenizer: str | None) -> str:
    return f"{model.digest} {model.ollama_version} {tokenizer}"


def _live(stored: StoredCorrections | None) -> Corrections:
    if stored is None:
        return Corrections()
    margins = {method: Margin(margin.ratio, margin.extra) for method, margin in stored.margins.items()}
    return Corrections(margins, stored.image_tokens, stored.rule)


def _stored(live: Corrections) -> StoredCorrections:
    margins = {method: StoredMargin(margin.ratio, margin.extra) for method, margin in live.margins.items()}
    return StoredCorrections(margins, live.image_tokens, live.rule)
