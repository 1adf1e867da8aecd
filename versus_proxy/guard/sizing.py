"""Finds a prompt's size: a local bound, or an exact count of the server's rendering."""

import asyncio
import math
from dataclasses import dataclass, field, replace
from typing import Literal

from versus_proxy.chat import Chat, Message, ProxyError
from versus_proxy.guard.template import measure_allowance, sample_history, thinking_sample, with_thinking_measured
from versus_proxy.tokens.costs import UNKNOWN_FAMILY_TOKENS, TokenCosts, image_key, pricing_for
from versus_proxy.tokens.counter import TokenCounter
from versus_proxy.tokens.guess import Guess, Pair, measures_of
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Generation, Rendering, Upstream, Window

Label = Literal["exact", "bound", "estimate"]
# "bound" adds cautious allowances for the template, "trimmed" adds measured ones, and "rendered" needs none.
Method = Literal["bound", "trimmed", "rendered"]

# A cautious frame may be too high by one part in this many.
FRAME_SLACK_PARTS = 3
# An estimate may be this many times too high.
ESTIMATE_ERROR = 3
# Each size of image costs a request, once. Older images than these keep their estimate.
MOST_COUNTED_IMAGES = 64


@dataclass(frozen=True, slots=True)
class PromptSize:
    """How many tokens a prompt has, with the margin, and how that was found."""

    tokens: int
    label: Label
    method: Method
    without_margin: int
    # Of a rendered prompt that was only guessed, so that the server's count of it can teach the guess.
    measures: Pair | None = None

    def plus(self, tokens: int) -> "PromptSize":
        """Add a part that was only priced, so the sum is not exact."""
        label = "bound" if self.label == "exact" else self.label
        return PromptSize(self.tokens + tokens, label, self.method, self.without_margin + tokens)


@dataclass(frozen=True, slots=True)
class Margin:
    """The share that is added to a model's counts, since the server has counted more than we did."""

    ratio: float = 0.0
    # An unconfirmed margin is added only to bounds, so it makes us count exactly sooner and cuts nothing.
    is_confirmed: bool = False

    def add(self, tokens: int) -> int:
        return tokens + math.ceil(tokens * self.ratio)

    def remove(self, tokens: int) -> int:
        return int(tokens / (1 + self.ratio))


@dataclass(frozen=True, slots=True)
class CountedPrefix:
    """The first messages of a history, which Ollama has counted as a prompt."""

    messages: int
    tokens: int


@dataclass(frozen=True, slots=True)
class Recalled:
    """What earlier turns have taught us about one chat and its model."""

    margin: Margin = field(default_factory=Margin)
    prefix: CountedPrefix | None = None
    # Names the whole history, so that Ollama's count of it can be remembered.
    history_key: int = 0
    # It replaces the rule that the model's metadata names.
    split_rule: str | None = None
    # For an MLX model, should its tokenizer not be found.
    guess: Guess = field(default_factory=Guess)


@dataclass(frozen=True, slots=True)
class Frame:
    """All that a prompt holds besides its messages, and what this template adds to each of those."""

    tokens: int
    costs: TokenCosts
    # Whether Ollama rendered it; if not, it is a cautious guess.
    rendered: bool


@dataclass(frozen=True, slots=True)
class PromptSizer:
    """Sizes the prompts of one turn."""

    model: Model
    counter: TokenCounter
    upstream: Upstream
    # The user's own figure, which beats ours.
    image_tokens: int | None
    renders: bool
    recalled: Recalled = field(default_factory=Recalled)
    # What Ollama has rendered for this turn so far.
    renderings: list[tuple[Chat, Rendering | None]] = field(default_factory=list)
    # The server's counts of the chat's images, by `image_key`. None until it has been asked.
    counted_images: dict[str, int] | None = None
    # What `counter` was made of, if it is a guess.
    guess: Guess | None = None

    @property
    def costs(self) -> TokenCosts:
        if self.image_tokens:
            return TokenCosts(self.counter, self.image_tokens)
        pricing, counted = pricing_for(self.model.architecture), self.counted_images or {}
        return TokenCosts(self.counter, UNKNOWN_FAMILY_TOKENS, pricing=pricing, counted_images=counted)

    def could_count_images(self, chat: Chat) -> bool:
        """True if the chat has images whose price is our guess, and the server hasn't been asked."""
        return not self.image_tokens and self.counted_images is None and bool(chat.images)

    async def with_images_counted(self, chat: Chat, window: Window) -> "PromptSizer":
        images = await asyncio.to_thread(_distinct_images, chat)
        like = Generation(chat, self.model, window, self.counter, is_guarded=True)
        counted = {}
        for key, image in list(images.items())[:MOST_COUNTED_IMAGES]:
            if tokens := await self.upstream.image_tokens(like, key, image):
                counted[key] = tokens
        return replace(self, counted_images=counted)

    def guesses_images(self, chat: Chat) -> bool:
        """True if one of the chat's images has neither the user's price nor the server's. Slow on many images."""
        return not self.image_tokens and not _distinct_images(chat).keys() <= (self.counted_images or {}).keys()

    def guessing(self, guess: Guess) -> "PromptSizer":
        """Copy the sizer, to count by `guess`. That learns for itself, so it needs no margin."""
        return replace(self.with_margin(Margin()), counter=guess.counter(), guess=guess)

    def with_margin(self, margin: Margin) -> "PromptSizer":
        """Copy the sizer, with `margin` in place of all that was learned."""
        return replace(self, recalled=replace(self.recalled, margin=margin, prefix=None))

    def margin(self, method: Method) -> Margin:
        learned = self.recalled.margin
        return learned if learned.is_confirmed or method == "bound" else Margin()

    def size_of(self, tokens: int, method: Method, label: Label = "bound") -> PromptSize:
        with_margin = self.margin(method).add(tokens)
        if not (self.counter.exact and self.renders):
            label = "estimate"
        elif label == "exact" and with_margin != tokens:
            label = "bound"
        return PromptSize(with_margin, label, method, tokens)

    def bound(self, chat: Chat) -> tuple[PromptSize, int]:
        """Find an upper bound without asking the server. Also return by how much it may be too high."""
        costs = self.costs
        known = self.recalled.prefix
        slack = 0
        if known is None:
            known = CountedPrefix(0, self.cautious_frame(chat))
            slack = known.tokens // FRAME_SLACK_PARTS
        new = chat.messages[known.messages :]
        size = self.size_of(known.tokens + sum(map(costs.message, new)), "bound")
        slack += costs.allowance.message * len(new) + size.tokens - size.without_margin
        return size, slack

    def least_count(self, chat: Chat) -> int:
        """Find the least that the server could count for the whole of `chat`."""
        least = self.costs.at_least(chat.messages)
        return least if self.counter.exact else least // ESTIMATE_ERROR

    def cautious_frame(self, chat: Chat) -> int:
        costs = self.costs
        built_in = sum(map(costs.message, self.model.messages))
        if self.model.system and not _has_system(chat):
            built_in += costs.message({"content": self.model.system})
        return costs.allowance.prompt + built_in + costs.tools(chat.tools) + len(chat.body.get("context", ()))

    async def exact(self, chat: Chat) -> PromptSize:
        rendered = await self.render(chat)
        if rendered is None:
            size, _ = await asyncio.to_thread(self.bound, chat)
            return replace(size, label="estimate")
        tokens = await self._count(rendered)
        if not chat.images:
            measures = await asyncio.to_thread(measures_of, rendered.text) if self.guess else None
            return replace(self.size_of(tokens, "rendered", "exact"), measures=measures)
        images = await asyncio.to_thread(lambda: sum(map(self.costs.images, chat.messages)))
        is_a_guess = self.image_tokens or await asyncio.to_thread(self.guesses_images, chat)
        return self.size_of(tokens + images, "rendered", "estimate" if is_a_guess else "bound")

    async def frame(self, chat: Chat) -> Frame:
        system: Message = {"role": "system", "content": "."}
        user: Message = {"role": "user", "content": "."}
        stand_ins = [system, user] if _has_system(chat) else [user]
        sample, frame = await asyncio.gather(
            self._render_sample(chat.with_fields(messages=sample_history(), tools=[])),
            self.render(chat.with_fields(messages=stand_ins)),
        )
        allowance = measure_allowance(sample.text if sample else "", self.counter)
        if any(
            message.get("thinking") or message.get("content", "").startswith("<think>") for message in chat.messages
        ):
            thoughts = await self._render_sample(chat.with_fields(messages=thinking_sample(), tools=[]))
            if thoughts and sample:
                allowance = with_thinking_measured(allowance, thoughts.text, sample.text, self.counter)
        costs = replace(self.costs, allowance=allowance)
        if frame is None:
            return Frame(await asyncio.to_thread(self.cautious_frame, chat), costs, rendered=False)
        return Frame(await self._count(frame), costs, rendered=True)

    async def render(self, chat: Chat) -> Rendering | None:
        rendered = await self.upstream.render(self.model, chat) if self.renders else None
        self.renderings.append((chat, rendered))
        return rendered

    async def _count(self, rendering: Rendering) -> int:
        return rendering.tokens or await asyncio.to_thread(self.counter.count_prompt, rendering.text)

    async def _render_sample(self, sample: Chat) -> Rendering | None:
        try:
            return await self.render(sample)
        except ProxyError:
            # Some templates reject tool messages, which says nothing about the user's own chat.
            return None


def _distinct_images(chat: Chat) -> dict[str, str]:
    """Pick one image for each `image_key`, the newest first."""
    return {image_key(image): image for message in reversed(chat.messages) for image in message.get("images", ())}


def _has_system(chat: Chat) -> bool:
    return bool(chat.messages) and chat.messages[0].get("role") == "system"
