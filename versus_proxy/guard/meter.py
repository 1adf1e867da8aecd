"""Three ways to size one chat, from the cheapest to the exact one."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.guard.anchors import Anchor
from versus_proxy.guard.count import Corrections, Count, Label, Margin, Method
from versus_proxy.guard.model import Model
from versus_proxy.guard.scale import Scale
from versus_proxy.guard.template import measure_allowance, sample_history
from versus_proxy.tokens.counter import Counter

# Gives Ollama's prompt for a chat, or None when it can't.
Render = Callable[[Chat], Awaitable[str | None]]

# An Ollama that can't refuse would clip whatever we miss.
OLD_OLLAMA_MARGIN = 0.05


@dataclass(slots=True)
class Meter:
    model: Model
    counter: Counter
    render: Render
    image_tokens: int
    corrections: Corrections = field(default_factory=Corrections)
    anchor: Anchor | None = None
    renders: bool = True
    last_rendered: str | None = None

    @property
    def scale(self) -> Scale:
        return Scale(self.counter, max(self.image_tokens, self.corrections.image_tokens))

    def margin(self, method: Method) -> Margin:
        learned = self.corrections.margin(method)
        if self.model.refuses_overflow:
            return learned
        return replace(learned, ratio=max(learned.ratio, OLD_OLLAMA_MARGIN))

    def count(self, tokens: int, method: Method, label: Label = "bound") -> Count:
        corrected = self.margin(method).add(tokens)
        if not (self.counter.exact and self.renders):
            label = "estimate"
        elif label == "exact" and corrected != tokens:
            label = "bound"
        return Count(corrected, label, method, tokens)

    def bound(self, chat: Chat) -> tuple[Count, int]:
        """An upper bound that needs nothing from Ollama, and how much of it is allowance and may be slack."""
        scale = self.scale
        known = self.anchor or Anchor(0, self.cautious_frame(chat))
        new = chat.messages[known.messages :]
        count = self.count(known.tokens + sum(map(scale.message, new)), "parts")
        allowances = scale.allowance.message * len(new) + (0 if self.anchor else known.tokens // 3)
        return count, allowances + count.tokens - count.uncorrected

    def plausible(self, chat: Chat) -> int:
        """The least that Ollama could count for the whole of `chat`."""
        return self.scale.at_least(chat.messages) // (1 if self.counter.exact else 3)

    def cautious_frame(self, chat: Chat) -> int:
        """All that the prompt holds besides the request's messages."""
        scale = self.scale
        built_in = sum(map(scale.message, self.model.messages))
        if self.model.system and not _has_system(chat):
            built_in += scale.message({"content": self.model.system})
        return scale.allowance.prompt + built_in + scale.tools(chat.tools) + len(chat.body.get("context", ()))

    async def exact(self, chat: Chat) -> Count:
        self.last_rendered = await self.render(chat)
        if self.last_rendered is None:
            count, _ = await asyncio.to_thread(self.bound, chat)
            return replace(count, label="estimate")
        tokens = await asyncio.to_thread(self.counter.count_prompt, self.last_rendered)
        label: Label = "estimate" if chat.images else "exact"
        return self.count(tokens + chat.images * self.scale.image, "rendered", label)

    async def measured(self, chat: Chat) -> tuple[Scale, int, bool]:
        """A scale with this template's own allowances, the frame's size, and whether Ollama rendered them."""
        stand_ins = [{"role": "system", "content": "."}] * _has_system(chat) + [{"role": "user", "content": "."}]
        sample, frame = await asyncio.gather(
            self._render_sample(chat.with_fields(messages=sample_history(), tools=[])),
            self.render(chat.with_fields(messages=stand_ins)),
        )
        scale = replace(self.scale, allowance=measure_allowance(sample or "", self.counter))
        if frame is None:
            return scale, await asyncio.to_thread(self.cautious_frame, chat), False
        return scale, await asyncio.to_thread(self.counter.count_prompt, frame), True

    async def _render_sample(self, sample: Chat) -> str | None:
        try:
            return await self.render(sample)
        except ProxyError:
            # Some templates reject tool messages, which says nothing about the user's own chat.
            return None


async def no_render(_: Chat) -> None:
    return None


def _has_system(chat: Chat) -> bool:
    return bool(chat.messages) and chat.messages[0].get("role") == "system"
