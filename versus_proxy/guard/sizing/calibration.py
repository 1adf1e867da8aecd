"""Learning from the server's own counts."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Protocol

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Chat
from versus_proxy.chat.work import in_thread_if_large
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.sizing.margins import LARGEST, after_agreement, after_miss
from versus_proxy.guard.sizing.prefixes import CountedPrefixes, bounds
from versus_proxy.guard.sizing.size import Margin, Margins
from versus_proxy.guard.sizing.sizer import Recalled
from versus_proxy.history.keys import prefix_keys
from versus_proxy.state.format import StoredCorrections, StoredMargin
from versus_proxy.state.store import Store
from versus_proxy.upstream.model import Model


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

    async def recall(self, chat: Chat, model: Model, tokenizer: str | None) -> Recalled:
        key = model.counting_key(tokenizer)
        keys = await in_thread_if_large(lambda: prefix_keys(chat, key), chat.sent_bytes)
        prefix = self._prefixes.longest(keys)
        if prefix and not bounds(prefix, chat, model):
            prefix = None
        known = self._store.get(key)
        return Recalled(_margins_in(known), prefix, keys[-1], known.rule if known else None)

    def learn(self, fitted: Fitted, actual: int, tokenizer: str | None) -> None:
        ours = fitted.size
        may_be_clipped = fitted.observed and ours.tokens > fitted.budget.prompt
        # Ollama runs structured output twice, adding the thinking to the prompt.
        if may_be_clipped or fitted.chat.structured:
            return
        key = fitted.model.counting_key(tokenizer)
        self._remember_prefix(fitted, actual)
        if fitted.after_rejection:
            self._update(key, lambda margins: after_miss(margins, "rendered", fitted.sizer.margin("rendered")))
        elif actual > ours.tokens:
            figures = {"model": fitted.chat.model, "ours": ours.tokens, "ollama": actual}
            self._log.warning("Ollama counted more than we allowed for", **figures)
            needed = Margin.covering(ours.uncorrected, actual)
            self._update(key, lambda margins: after_miss(margins, ours.method, needed))
        # A trimmed prompt may agree only because the margin had the odd text cut.
        elif actual <= ours.uncorrected and not fitted.cuts:
            self._update(key, after_agreement)

    def _update(self, key: str, change: Callable[[Margins], Margins]) -> None:
        margins = _margins_in(self._store.get(key))
        if change(margins) == margins:
            return
        # Another proxy may have written since.
        known = self._store.read(key) or self._store.get(key) or StoredCorrections()
        stored = {method: StoredMargin(one.ratio, one.extra) for method, one in change(_margins_in(known)).items()}
        self._store.put(key, replace(known, margins=stored))

    def _remember_prefix(self, fitted: Fitted, actual: int) -> None:
        sizer = fitted.sizer
        # Some runners leave cached tokens out of their figure, which must not pass for the prompt's size.
        if fitted.chat is fitted.asked and actual >= sizer.plausible(fitted.chat):
            self._prefixes.remember(sizer.recalled.history_key, actual)


def _margins_in(known: StoredCorrections | None) -> Margins:
    stored = known.margins if known else {}
    return {method: Margin(one.ratio, one.extra).at_most(LARGEST) for method, one in stored.items()}


def learned_about(store: Store[StoredCorrections], model: Model, tokenizer: str | None) -> list[str]:
    """What has been learned of a model's counts, as sentences for the user."""
    known = store.read(model.counting_key(tokenizer))
    largest = reduce(Margin.at_least, _margins_in(known).values(), Margin())
    sentences = []
    if largest != Margin():
        sentences.append(
            f"Ollama has counted more than we did, so up to {largest.ratio:.1%} and {largest.extra} tokens are added. "
            "That halves with each count that agrees."
        )
    if known and known.rule:
        sentences.append(f"Ollama splits its text by the rule {known.rule!r}, whatever the metadata says.")
    return sentences
