"""Gathers what the guard needs to size a chat, and learns from Ollama's own count afterwards."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.guard.anchors import Anchors, prefix_keys
from versus_proxy.guard.count import Corrections
from versus_proxy.guard.fit import Decision
from versus_proxy.guard.meter import Meter, no_render
from versus_proxy.guard.model import Model
from versus_proxy.guard.shape import shape
from versus_proxy.guard.window import Window, divide
from versus_proxy.ollama.catalog import Catalog
from versus_proxy.ollama.client import Ollama
from versus_proxy.ollama.counters import Counters, fetch_vocabulary
from versus_proxy.ollama.learned import Learned
from versus_proxy.ollama.side import Renderer, load
from versus_proxy.ollama.windows import Windows
from versus_proxy.settings import Policy, Settings
from versus_proxy.tokens.vocabulary import matching_rule

# Ollama's Go tokenizer differs by less than this on long runs of one character, under any rule.
RULE_TOLERANCE = 0.01
# This many messages or tools take about a millisecond, which is not worth a thread.
FEW_PARTS = 300


@dataclass(frozen=True, slots=True)
class Prepared:
    chat: Chat
    window: Window
    meter: Meter
    prefix: int
    # What Ollama has rendered for this chat so far.
    renderings: list[tuple[Chat, str | None]]


class Gauge:
    def __init__(self, settings: Settings, log: FilteringBoundLogger) -> None:
        self.catalog = Catalog()
        self.windows = Windows(settings, self.catalog, log)
        self._settings = settings
        self._log = log
        self._counters = Counters(log)
        self._renderer = Renderer()
        self._anchors = Anchors()
        self._corrections = Learned(settings.state_dir / "corrections", Corrections, log)
        self._rule_searches: dict[str, asyncio.Task[None]] = {}
        self._warned_versions: set[str] = set()

    async def local_model(self, ollama: Ollama, name: str) -> Model:
        model = await self.catalog.describe(ollama, name)
        if not model.guardable:
            raise ProxyError(f"{name} is not a local chat model, so it has no window to count or guard")
        return model

    async def shaped(self, chat: Chat, model: Model, policy: Policy) -> Chat:
        shaping = partial(shape, chat, self._settings.for_model(model.name), policy)
        return await asyncio.to_thread(shaping) if len(chat.tools) > FEW_PARTS else shaping()

    async def unguarded(self, ollama: Ollama, chat: Chat, model: Model, policy: Policy) -> Decision:
        """The size of a chat that Ollama's own route will run. That ignores our window, so nothing is loaded."""
        section, window = self._settings.for_model(model.name), self.windows.unaided(model)
        counter = await self._counters.get(ollama, model, section.tokenizer, None)
        meter = Meter(model, counter, no_render, section.image_tokens or policy.image_tokens, renders=False)
        count = await meter.exact(chat)
        return Decision("unguarded", chat, window, divide(window, model, chat.options, policy), count, count.tokens)

    def with_window(self, chat: Chat, model: Model) -> Chat:
        """Send a window that only we know of, so that it is true by construction."""
        window = self.windows.expected(model, chat.options)
        if window.ours or (window.source != "request" and "num_ctx" in chat.options):
            return chat.with_options(num_ctx=window.tokens)
        return chat

    async def prepare(self, ollama: Ollama, chat: Chat, model: Model, policy: Policy) -> Prepared:
        self._warn_if_old(model)
        window, chat = self.windows.expected(model, chat.options), self.with_window(chat, model)
        section = self._settings.for_model(model.name)
        key = self._key(model)
        corrections = self._corrections.get(key) or Corrections()
        building = self._counters.get(ollama, model, section.tokenizer, corrections.rule)
        window = await self.windows.settle(ollama, model, chat, window)
        if not building.done() and not window.servers:
            await load(ollama, chat)
        large = len(chat.messages) + len(chat.tools) > FEW_PARTS
        prefixes = await asyncio.to_thread(prefix_keys, chat, key) if large else prefix_keys(chat, key)
        renderings: list[tuple[Chat, str | None]] = []

        async def render(variant: Chat) -> str | None:
            renderings.append((variant, text := await self._renderer.render(ollama, model, variant)))
            return text

        meter = Meter(
            model=model,
            counter=await building,
            render=render,
            image_tokens=section.image_tokens or policy.image_tokens,
            corrections=corrections,
            anchor=self._anchors.find(prefixes),
            renders=self._renderer.able(model),
        )
        return Prepared(chat, window, meter, prefixes[-1], renderings)

    def learn(self, ollama: Ollama, prepared: Prepared, decision: Decision, actual: int) -> None:
        """Compare our figure with the `prompt_eval_count` of the reply."""
        meter, count, chat = prepared.meter, decision.count, decision.chat
        # Ollama may have clipped the first. It runs the second twice, adding the thinking to the prompt.
        if (decision.observed and count.tokens > decision.budget.prompt) or chat.structured:
            return
        key = self._key(meter.model)
        # Some runners leave cached tokens out of their figure, which must not pass for the prompt's size.
        if decision.action == "pass" and meter.model.refuses_overflow and actual >= meter.plausible(chat):
            self._anchors.remember(prepared.prefix, actual)
        if actual > count.tokens:
            self._log.warning(
                "Ollama counted more than we allowed for; allowing for it from now on",
                model=chat.model,
                ours=count.tokens,
                ollama=actual,
            )
            known = self._corrections.read(key) or self._corrections.get(key) or Corrections()
            self._corrections.put(
                key, known.covering(count, actual, images=chat.images, image_tokens=meter.scale.image)
            )
        missed = abs(actual - count.uncorrected) > max(2, actual * RULE_TOLERANCE)
        searchable = count.method == "rendered" and meter.counter.rule and not chat.images
        if missed and searchable and meter.last_rendered and key not in self._rule_searches:
            search = self._find_rule(ollama, meter.model, meter.last_rendered, actual)
            self._rule_searches[key] = asyncio.create_task(search)

    async def _find_rule(self, ollama: Ollama, model: Model, rendered: str, actual: int) -> None:
        """The metadata is a good guess at the split rule; Ollama's own count is the proof."""
        try:
            vocabulary = await fetch_vocabulary(ollama, model)
        except ProxyError:
            del self._rule_searches[self._key(model)]
            return
        rule = await asyncio.to_thread(
            matching_rule, vocabulary, ollama_version=model.version, rendered=rendered, tokens=actual
        )
        if rule:
            self._log.warning("Ollama splits text by another rule than its metadata says", model=model.name, rule=rule)
            known = self._corrections.get(self._key(model)) or Corrections()
            self._corrections.put(self._key(model), replace(known, margins={}, rule=rule))

    def _key(self, model: Model) -> str:
        return f"{model.digest} {model.ollama_version} {self._settings.for_model(model.name).tokenizer}"

    def _warn_if_old(self, model: Model) -> None:
        if not model.refuses_overflow and model.ollama_version not in self._warned_versions:
            self._warned_versions.add(model.ollama_version)
            self._log.warning(
                "this Ollama clips long prompts whatever it is told, so counts get a safety margin; "
                "upgrade to 0.12.6 or later, and until then set --context-length",
                version=model.ollama_version,
            )
