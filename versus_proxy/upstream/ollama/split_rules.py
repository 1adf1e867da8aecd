"""A model's metadata is a good guess at its rule for splitting words. Ollama's own count is the proof."""

import asyncio
from dataclasses import replace

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import ProxyError
from versus_proxy.state.format import StoredCorrections
from versus_proxy.state.store import Store
from versus_proxy.tokens.stopping import stopped_on_cancel
from versus_proxy.tokens.vocabulary import matching_rule
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.counters import fetch_vocabulary
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Generation

# A miss within this is odd text, under any rule.
TOLERANCE = 0.01
# A start and an end token.
TOLERANCE_TOKENS = 2


class SplitRules:
    """Looks for another rule when an exact count of ours was wrong, and remembers the one that fits."""

    def __init__(self, store: Store[StoredCorrections], log: FilteringBoundLogger) -> None:
        self._store = store
        self._log = log
        self._searches: dict[str, asyncio.Task[None]] = {}

    def learned(self, model: Model) -> str | None:
        known = self._store.get(model.counting_key())
        return known.rule if known else None

    def check(self, ollama: Client, generation: Generation, actual: int) -> None:
        chat = generation.chat
        key = generation.model.counting_key()
        is_comparable = generation.is_guarded and generation.counter.rule and not chat.images and not chat.structured
        if not (generation.rendering and is_comparable) or key in self._searches:
            return
        prompt = generation.rendering.text
        if abs(actual - generation.counter.count_prompt(prompt)) > max(TOLERANCE_TOKENS, actual * TOLERANCE):
            self._searches[key] = asyncio.create_task(self._search(ollama, generation.model, prompt, actual))

    async def _search(self, ollama: Client, model: Model, prompt: str, actual: int) -> None:
        key = model.counting_key()
        try:
            vocabulary = await fetch_vocabulary(ollama, model)
        except ProxyError:
            del self._searches[key]
            return
        with stopped_on_cancel():
            rule = await asyncio.to_thread(
                matching_rule, vocabulary, llama_server=model.features.llama_server, rendered=prompt, tokens=actual
            )
        if rule:
            self._log.warning("Ollama splits text by another rule than its metadata says", model=model.name, rule=rule)
            self._store.put(key, replace(self._store.read(key) or StoredCorrections(), margins={}, rule=rule))
            # It may have matched by chance, and then a later miss must be able to undo it.
            del self._searches[key]
