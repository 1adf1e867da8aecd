"""The one way to a decision. Serving, counting, explaining, probing and verifying all come through here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Generic, TypeVar

from versus_proxy.chat import Chat, Json, Message, ProxyError
from versus_proxy.chat.threads import in_thread_if_large, stopped_on_cancel
from versus_proxy.chat.wire import check_count
from versus_proxy.guard.budget import Budget, choose_window, divide
from versus_proxy.guard.calibration import Experience
from versus_proxy.guard.decisions import Fitted, Refusal, Rejection, Sized, Unguarded
from versus_proxy.guard.fitting import Fitting, as_refusal, warier_sizer, with_appended, with_more_room
from versus_proxy.guard.shaping import with_settings, within_abilities
from versus_proxy.guard.sizing import Margin, PromptSizer
from versus_proxy.settings import ModelSettings, Settings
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

    def acting(self) -> "Guard[U_co]":
        """The guard whose decision `observe` reports."""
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
        """The window, as far as it is known without loading anything."""
        return choose_window(model, options or {}, self.settings, self.upstream.default_window(model))

    def expected_budget(self, model: Model) -> Budget:
        return divide(self.expected_window(model), model, {}, self.settings)

    async def fit(self, chat: Chat, rejections: Sequence[Rejection] = ()) -> Fitted | Refusal:
        """`rejections` are Ollama's, of earlier forms of this same chat."""
        with stopped_on_cancel():
            if not rejections:
                return await (await self._fitting(chat)).decide()
            if len(rejections) >= MOST_REJECTIONS:
                return as_refusal(rejections[-1])
            return await self._fit_again(rejections[-1])

    async def with_more_room(self, fitted: Fitted, room: int) -> Fitted:
        return await with_more_room(fitted, room, self.settings)

    def with_appended(self, fitted: Fitted, messages: list[Message]) -> Fitted | None:
        return with_appended(fitted, messages)

    async def count(self, chat: Chat) -> Sized:
        """The exact size of a chat with nothing cut. The margin is for deciding, so it isn't added."""
        fitting = await self._fitting(chat)
        sizer = fitting.sizer.with_margin(Margin())
        with stopped_on_cancel():
            size = await sizer.exact(fitting.chat)
        return Sized(chat=fitting.chat, size=size, window=fitting.window, budget=fitting.budget, sizer=sizer)

    def learn(self, fitted: Fitted, prompt_tokens: int) -> None:
        """Take note of Ollama's own count of a prompt that it has run."""
        self.experience.learn(fitted, prompt_tokens, self._section(fitted.sizer.model.name).tokenizer)

    async def shaped(self, chat: Chat) -> Chat:
        """The chat with the user's settings applied."""
        model = await self.local_model(chat.model, chat.runner)
        chat = within_abilities(replace(chat, original=chat.clients_messages), model)
        return await in_thread_if_large(lambda: with_settings(chat, model, self.settings), chat.sent_bytes)

    def with_window(self, chat: Chat, model: Model) -> Chat:
        """Send a window that only we know of, so that it is true by construction."""
        window = self.expected_window(model, chat.options)
        if window.ours or (window.source != "request" and "num_ctx" in chat.options):
            return chat.with_options(num_ctx=window.tokens)
        return chat

    async def unguarded(self, chat: Chat) -> Unguarded | None:
        """For a chat that offers web search, which goes as it came to Ollama's own route. None for any other."""
        if not chat.offers_search:
            return None
        shaped = await self.shaped(chat)
        if not shaped.offers_search:
            return None
        model = await self.model(chat.model)
        chat = within_abilities(chat, model)
        chat = replace(chat, left_out=("settings",) if shaped.body != chat.body else ())
        window = self._window_without_ours(model)
        section = self._section(model.name)
        counter = await self.upstream.counter(model, section.tokenizer, None)
        # That route ignores our window, so rendering would load the model with the wrong one.
        sizer = PromptSizer(model, counter, self.upstream, self._image_tokens(model), renders=False)
        with stopped_on_cancel():
            size = await sizer.exact(chat)
        budget = divide(window, model, chat.options, self.settings)
        return Unguarded(
            chat=chat, asked=chat, size=size, untrimmed=size.tokens, window=window, budget=budget, sizer=sizer
        )

    async def _fit_again(self, rejection: Rejection) -> Fitted | Refusal:
        sent = rejection.fitted
        window = await self.upstream.window(sent.model, sent.asked, sent.window, doubt=True)
        sizer = await warier_sizer(rejection, window)
        decision = await Fitting(sent.asked, sizer, window, self.settings).decide(exactly=True)
        # A window that has shrunk explains the rejection, and then our count is not to blame.
        if isinstance(decision, Fitted) and window.tokens == sent.window.tokens:
            return replace(decision, after_rejection=True)
        return decision

    async def _fitting(self, chat: Chat) -> Fitting:
        model = await self.local_model(chat.model, chat.runner)
        if not chat.messages:
            raise ProxyError("there are no messages to count")
        check_count("messages", len(chat.messages))
        check_count("tools", len(chat.tools))
        chat = await self.shaped(chat)
        expected = self.expected_window(model, chat.options)
        chat = self.with_window(chat, model)

        tokenizer = self._section(model.name).tokenizer
        recalled = await self.experience.recall(chat, model, tokenizer)
        # The model may load meanwhile.
        building = self.upstream.counter(model, tokenizer, recalled.split_rule)
        window = await self.upstream.window(model, chat, expected, may_differ=self.settings.on_overflow != "observe")
        if window.source == "loaded":
            chat = chat.with_options(num_ctx=window.tokens)
        counter = await building
        sizer = PromptSizer(model, counter, self.upstream, self._image_tokens(model), model.features.renders, recalled)
        return Fitting(chat, sizer, window, self.settings)

    def _image_tokens(self, model: Model) -> int | None:
        return self._section(model.name).image_tokens or self.settings.image_tokens

    def _window_without_ours(self, model: Model) -> Window:
        default = self.upstream.default_window(model)
        believed: Json = {"models": {}, "context_length": None if default else self.settings.context_length}
        return choose_window(model, {}, self.settings.model_copy(update=believed), default)
