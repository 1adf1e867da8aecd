"""What the guard can decide about a chat, and where the chat's tokens go."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal, Self

from versus_proxy.chat import Chat, Message, ProxyError, call_arguments, tool_name
from versus_proxy.guard.budget import Budget
from versus_proxy.guard.shaping import Request
from versus_proxy.guard.sizing import PromptSize, PromptSizer
from versus_proxy.guard.tools import by_server
from versus_proxy.tokens.costs import TokenCosts, as_go_json
from versus_proxy.trim import Cut
from versus_proxy.upstream.failures import PromptTooLongError
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Window

PART_NAMES = ("system", "tools", "history", "results", "images", "template")
_PART_OF_ROLE = {"system": "system", "tool": "results"}

Action = Literal["pass", "trim", "refuse", "unguarded"]


@dataclass(frozen=True, slots=True)
class Parts:
    """Where a prompt's tokens go. `kinds` adds up to its size, and `tools` divides the "tools" entry."""

    kinds: dict[str, int]
    tools: dict[str, int]

    @property
    def servers(self) -> dict[str, int]:
        return by_server(self.tools)


def break_down(chat: Chat, model: Model, costs: TokenCosts, total: int) -> Parts:
    tools = Counter[str]()
    for tool in chat.tools:
        tools[tool_name(tool)] += costs.text(as_go_json(tool))
    kinds = dict.fromkeys(PART_NAMES, 0)
    kinds["tools"] = tools.total()
    if chat.messages and chat.messages[0].get("role") != "system":
        kinds["system"] = costs.text(model.system)
    for message in [*model.messages, *chat.messages]:
        kind = _PART_OF_ROLE.get(message.get("role", ""), "history")
        kinds[kind] += costs.text(message.get("content", "")) + costs.text(message.get("thinking", ""))
        kinds["images"] += costs.images(message)
        for call in message.get("tool_calls", ()):
            kinds["history"] += sum(map(costs.value, call_arguments(call).values()))

    # A template may render less than it was sent: schemas in a shorter form, no old thinking.
    shrink = min(1.0, total / max(1, sum(kinds.values())))
    by_tool = {name: int(tokens * shrink) for name, tokens in tools.most_common()}
    kinds = {name: int(tokens * shrink) for name, tokens in kinds.items()}
    kinds["tools"] = sum(by_tool.values())
    kinds["template"] = total - sum(kinds.values())
    return Parts(kinds, by_tool)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sized:
    """A request, the chat that would be sent for it, and that chat's size and window."""

    request: Request
    chat: Chat
    size: PromptSize
    window: Window
    budget: Budget
    sizer: PromptSizer

    @property
    def model(self) -> Model:
        return self.sizer.model

    def parts(self, tokens: int | None = None) -> Parts:
        """Divide the chat's size, or `tokens` if a better total is known. Slow on a large chat."""
        return break_down(self.chat, self.model, self.sizer.costs, tokens or self.size.tokens)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Decided(Sized):
    # The request's size with nothing cut.
    untrimmed: int
    cuts: tuple[Cut, ...] = ()
    # The tools that the model is shown in a shorter form.
    abridged: tuple[str, ...] = ()
    # What would have been done, if `observe` hadn't passed the chat.
    would: Action | None = None
    # What the template adds and leaves out. It is measured only for a cut.
    measured_costs: TokenCosts | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Fitted(_Decided):
    """A chat that can be sent."""

    # Under `observe` the chat goes whole, and `cuts` are those that a trim would have made.
    observed: bool = False
    # The server rejected an earlier prompt of this turn, and the sizer's margin would have foreseen that.
    after_rejection: bool = False
    # For the user, to be added to the reply.
    notices: tuple[str, ...] = ()

    @property
    def action(self) -> Action:
        return "trim" if (self.cuts or self.abridged) and not self.observed else "pass"

    @property
    def room(self) -> int:
        """Tokens left in the window for the reply."""
        return max(1, self.budget.window - self.size.tokens)

    @property
    def longest_reply(self) -> int:
        return min(self.room, self.budget.reply_limit or self.room)

    @property
    def capped(self) -> bool:
        """True if the window, and not the client's own limit, would stop a long reply."""
        if self.observed:
            return False
        return self.budget.reply_limit is None or self.room < self.budget.reply_limit

    def followed_by(self, messages: list[Message]) -> Self | None:
        """Append `messages`, so that the server's cache holds. None if that leaves no room to answer."""
        size = self.size.plus(sum(map(self.sizer.costs.message, messages)))
        if size.tokens > self.budget.ceiling:
            return None
        return replace(self, chat=self.chat.with_fields(messages=[*self.chat.messages, *messages]), size=size)

    def with_thinking(self, think: str | bool) -> Self:
        return replace(self, chat=self.chat.with_fields(think=think))

    def with_reply_limit(self, tokens: int) -> Self:
        budget = replace(self.budget, reply_limit=tokens)
        return replace(self, chat=self.chat.with_options(num_predict=tokens), budget=budget)

    async def counted_exactly(self) -> Self:
        return self if self.size.label == "exact" else replace(self, size=await self.sizer.exact(self.chat))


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
