"""What the guard can decide about a chat."""

from dataclasses import dataclass
from typing import Literal

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.guard.sizing.parts import Parts, break_down
from versus_proxy.guard.sizing.size import PromptSize
from versus_proxy.guard.sizing.sizer import PromptSizer
from versus_proxy.guard.window import Budget
from versus_proxy.trim import Cut
from versus_proxy.upstream.errors import PromptTooLongError
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Generation
from versus_proxy.upstream.window import Window

Action = Literal["pass", "trim", "refuse", "unguarded"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Sized:
    """A chat with its size and its window."""

    chat: Chat
    size: PromptSize
    window: Window
    budget: Budget
    sizer: PromptSizer

    @property
    def model(self) -> Model:
        return self.sizer.model

    def parts(self, tokens: int | None = None) -> Parts:
        """Where its tokens go, scaled to `tokens` if a better total is known. Slow on a large chat."""
        return break_down(self.chat, self.model, self.sizer.costs, tokens or self.size.tokens)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Decided(Sized):
    # The chat with the user's settings applied and nothing cut, and its size.
    asked: Chat
    untrimmed: int
    cuts: tuple[Cut, ...] = ()
    # The tools that the model is shown in a shorter form.
    abridged: tuple[str, ...] = ()
    # What would have been done, if `observe` hadn't passed the chat.
    would: Action | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Fitted(_Decided):
    """A chat that can be sent."""

    # It goes as it came, whatever its size, and `cuts` are only those that a trim would have made.
    observed: bool = False
    # Its margins are those that foresee a rejection by Ollama earlier in this turn.
    after_rejection: bool = False
    # How many messages the history had when the trim last cut it.
    settled: int = 0
    # For the user, to be added to the reply.
    notices: tuple[str, ...] = ()
    # The window that the client has been told, if that isn't the real one.
    client_window: int | None = None

    @property
    def action(self) -> Action:
        return "trim" if (self.cuts or self.abridged) and not self.observed else "pass"

    @property
    def room(self) -> int:
        """Tokens left for the reply."""
        return max(1, self.budget.window - self.size.tokens)

    @property
    def capped(self) -> bool:
        """Whether the window, and not the client's own limit, is what would stop a long reply."""
        if self.observed:
            return False
        return self.budget.reply_limit is None or self.room < self.budget.reply_limit

    def outgoing(self) -> Generation:
        # A reply that ran past the window would have the server drop the start of the prompt.
        chat = self.chat.with_options(num_predict=self.room) if self.capped else self.chat
        return Generation(chat, self.model, self.window, self.sizer.counter, not self.observed)


@dataclass(frozen=True, slots=True, kw_only=True)
class Refusal(_Decided):
    """A chat that can't be made to fit, with the error for the client."""

    error: ProxyError
    action: Action = "refuse"
    # What the error speaks of: the chat as small as it could be made, and the most that it might have taken.
    smallest: Chat | None = None
    limit: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Unguarded(_Decided):
    """A chat that only Ollama's own route can run, with an estimate of its size."""

    action: Action = "unguarded"


Decision = Fitted | Refusal | Unguarded


@dataclass(frozen=True, slots=True)
class Rejection:
    """Ollama found a prompt too long that we thought fitted."""

    fitted: Fitted
    error: PromptTooLongError
