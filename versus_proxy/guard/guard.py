"""The one way to a decision. Serving, counting, explaining, probing and verifying all come through here."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Generic, TypeVar

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.chat.threads import LARGE_TO_READ, in_thread_if_large, stopped_on_cancel
from versus_proxy.chat.wire import check_count
from versus_proxy.guard.budget import Budget, budget_for, choose_window, largest_reserve
from versus_proxy.guard.calibration import Experience
from versus_proxy.guard.decisions import Fitted, Refusal, Rejection, Sized, Unguarded
from versus_proxy.guard.fitting import Fitting, as_refusal, warier_sizer
from versus_proxy.guard.shaping import Request, read_request, with_settings, within_abilities
from versus_proxy.guard.sizing import Margin, PromptSizer
from versus_proxy.history.steps import History
from versus_proxy.settings import ModelSettings, Settings
from versus_proxy.tokens.counter import ESTIMATE
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Upstream, Window

U_co = TypeVar("U_co", bound=Upstream, covariant=True)

# After this many rejections, Ollama's word is final.
MOST_REJECTIONS = 2


class Guard(Generic[U_co]):
    """Decides what may be sent to one upstream under one set of settings.

    It is made for one request or command, and asks about each model once. What lasts is in `upstream` and `experience`.
    """

    def __init__(self, upstream: U_co, experience: Experience, settings: Settings) -> None:
        self.upstream = upstream
        self.experience = experience
        self.settings = settings
        self._models: dict[str, Model] = {}
        self._section: Callable[[str], ModelSettings] = cache(settings.for_model)

    def with_settings(self, **changes: object) -> "Guard[U_co]":
        return Guard(self.upstream, self.experience, self.settings.model_copy(update=changes))

    def without_observe(self) -> "Guard[U_co]":
        """Return a guard that trims where this one only observes."""
        return self.with_settings(on_overflow="trim") if self.settings.on_overflow == "observe" else self

    async def model(self, name: str, runner: str = "") -> Model:
        if name not in self._models:
            self._models[name] = await self.upstream.describe(name, runner)
        return self._models[name]

    async def local_model(self, name: str, runner: str = "") -> Model:
        model = await self.model(name, runner)
        if not model.guardable:
            raise ProxyError(f"{name} is not a local chat model, so it has no window to count or guard")
        return model

    def expected_window(self, model: Model, options: Json | None = None) -> Window:
        """Choose the window, as far as it is known without loading anything."""
        return choose_window(model, options or {}, self.settings, self.upstream.default_window(model))

    def expected_budget(self, model: Model) -> Budget:
        return budget_for(self.expected_window(model), model, {}, self.settings)

    async def fit(self, chat: Chat, rejections: Sequence[Rejection] = ()) -> Fitted | Refusal:
        """Decide what to send for `chat`. `rejections` are the server's, of earlier prompts for the same chat."""
        with stopped_on_cancel():
            if not rejections:
                return await (await self._fitting(chat)).decide()
            if len(rejections) >= MOST_REJECTIONS:
                return as_refusal(rejections[-1])
            return await self._fit_again(rejections[-1])

    async def with_more_room(self, fitted: Fitted, room: int) -> Fitted:
        """Trim the request again, to leave `room` tokens free or as near as can be. `fitted` if that gains nothing."""
        usual = budget_for(fitted.window, fitted.model, fitted.request.chat.options, self.settings)
        # The client's limit on the reply doesn't cap the reserve, since what we append takes from it too.
        budget = replace(usual, reserve=min(room, largest_reserve(fitted.window)), is_firm=True)
        decision = await Fitting(fitted.request, fitted.sizer, fitted.window, budget, self.settings).decide(
            exactly=True
        )
        return decision if isinstance(decision, Fitted) and decision.room > fitted.room else fitted

    async def count(self, chat: Chat) -> Sized:
        """Count a chat exactly, with nothing cut and no margin added."""
        fitting = await self._fitting(chat)
        sizer = fitting.sizer.with_margin(Margin())
        with stopped_on_cancel():
            if sizer.could_count_images(fitting.chat):
                sizer = await sizer.with_images_counted(fitting.chat, fitting.window)
            size = await sizer.exact(fitting.chat)
        return Sized(
            request=fitting.request,
            chat=fitting.chat,
            size=size,
            window=fitting.window,
            budget=fitting.budget,
            sizer=sizer,
        )

    def learn(self, fitted: Fitted, prompt_tokens: int) -> None:
        """Take note of Ollama's own count of a prompt that it has run."""
        self.experience.learn(fitted, prompt_tokens, self._section(fitted.sizer.model.name).tokenizer)

    async def load_request(self, chat: Chat) -> Chat:
        """Give a chat without messages the options that a turn would have, so that the model is loaded only once."""
        model = await self.local_model(chat.model, chat.runner)
        chat, _ = await in_thread_if_large(lambda: with_settings(chat, model, self.settings), chat.sent_bytes)
        return _with_window(chat, self.expected_window(model, chat.options))

    async def unguarded(self, chat: Chat) -> Unguarded | None:
        """Estimate a chat that is to go to Ollama's own route, which alone can run a web search. None for any other.

        That route trims without a word and knows none of the user's rules. Where that matters, the search is left out.
        """
        if not chat.offers_search or chat.needs_translation or self.settings.call_rules:
            return None
        model = await self.local_model(chat.model, chat.runner)
        if model.speaks_openai or chat.translated_from in model.features.no_search_in:
            return None
        shaped, hidden = await asyncio.to_thread(with_settings, chat, model, self.settings)
        if hidden:
            return None
        chat = within_abilities(chat, model)
        if shaped.options != chat.options or self.settings.description_limit:
            chat = chat.leaving_out("settings")
        if chat.tool_choice != "auto" or chat.one_call:
            chat = chat.leaving_out("tool_choice")
        request = Request(chat, await asyncio.to_thread(History, chat.messages), chat.messages)
        window = await self._window_without_ours(model)
        section = self._section(model.name)
        counter = await self.upstream.counter(model, section.tokenizer, None)
        # That route ignores our window, so rendering would load the model with the wrong one.
        sizer = PromptSizer(model, counter, self.upstream, self._image_tokens(model), renders=False)
        with stopped_on_cancel():
            size = await sizer.exact(chat)
        budget = budget_for(window, model, chat.options, self.settings)
        if size.tokens > budget.prompt and self.settings.on_overflow != "observe":
            return None
        return Unguarded(
            request=request, chat=chat, size=size, untrimmed=size.tokens, window=window, budget=budget, sizer=sizer
        )

    async def _fit_again(self, rejection: Rejection) -> Fitted | Refusal:
        sent = rejection.fitted
        window = await self.upstream.window(sent.model, sent.request.chat, sent.window, doubt=True)
        fitting = self._fitting_in(window, sent.request, await warier_sizer(rejection, window))
        # A window that has shrunk explains the rejection, and then our count is not to blame.
        return await fitting.decide(exactly=True, after_rejection=window.tokens == sent.window.tokens)

    async def _fitting(self, chat: Chat) -> Fitting:
        model = await self.local_model(chat.model, chat.runner)
        if not chat.messages:
            raise ProxyError("there are no messages to count")
        check_count("messages", len(chat.messages))
        check_count("tools", len(chat.tools))
        request = await in_thread_if_large(
            lambda: read_request(chat, model, self.settings), chat.sent_bytes, LARGE_TO_READ
        )
        expected = self.expected_window(model, request.chat.options)
        chat = _with_window(request.chat, expected)

        tokenizer = self._section(model.name).tokenizer
        recalled = await self.experience.recall(chat, model, tokenizer)
        # The model may load meanwhile.
        building = self.upstream.counter(model, tokenizer, recalled.split_rule)
        window = await self.upstream.window(model, chat, expected, may_differ=self.settings.on_overflow != "observe")
        counter = await building
        sizer = PromptSizer(model, counter, self.upstream, self._image_tokens(model), model.features.renders, recalled)
        if model.mlx and counter.name == ESTIMATE:
            sizer = sizer.guessing(recalled.guess)
        chat = chat.with_options(num_ctx=window.tokens) if window.source == "loaded" else chat
        return self._fitting_in(window, replace(request, chat=chat), sizer)

    def _fitting_in(self, window: Window, request: Request, sizer: PromptSizer) -> Fitting:
        budget = budget_for(window, sizer.model, request.chat.options, self.settings)
        return Fitting(request, sizer, window, budget, self.settings)

    def _image_tokens(self, model: Model) -> int | None:
        return self._section(model.name).image_tokens or self.settings.image_tokens

    async def _window_without_ours(self, model: Model) -> Window:
        """Find the window of a request that sets none. That may load the model, as the request is about to."""
        unset = self.settings.model_copy(update={"models": {}, "context_length": None})
        expected = choose_window(model, {}, unset, self.upstream.default_window(model))
        if expected.source != "assumed":
            return expected
        return await self.upstream.window(model, Chat({"model": model.name}), expected)


def _with_window(chat: Chat, window: Window) -> Chat:
    """Set num_ctx when our settings chose the window, or overruled the client's."""
    if window.is_chosen_by_proxy or (window.source != "request" and "num_ctx" in chat.options):
        return chat.with_options(num_ctx=window.tokens)
    return chat
