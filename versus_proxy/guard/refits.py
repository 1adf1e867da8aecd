"""Fitting a chat again within one turn: with more room for the reply, or with messages added at its end."""

from dataclasses import replace

from versus_proxy.chat import Message
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.fitting import Fitting
from versus_proxy.guard.window import largest_reserve
from versus_proxy.settings import Policy


async def with_more_room(fitted: Fitted, room: int, policy: Policy) -> Fitted:
    """The client's chat, trimmed to leave `room` tokens free or as near as can be. `fitted` if that gains nothing."""
    fitting = Fitting(fitted.asked, fitted.sizer, fitted.window, policy)
    # The client's limit on the reply doesn't cap it, since what we append takes from it too.
    fitting.budget = replace(fitting.budget, reserve=min(room, largest_reserve(fitted.window)), is_firm=True)
    decision = await fitting.decide(exactly=True)
    return decision if isinstance(decision, Fitted) and decision.room > fitted.room else fitted


def with_appended(fitted: Fitted, messages: list[Message]) -> Fitted | None:
    """The same prompt with `messages` after it, so that Ollama's cache holds. None if that leaves no room to answer."""
    added = sum(map(fitted.sizer.costs.message, messages))
    size = replace(fitted.size, tokens=fitted.size.tokens + added, without_margin=fitted.size.without_margin + added)
    if size.tokens > fitted.budget.ceiling:
        return None
    if size.label == "exact":
        size = replace(size, label="bound")
    return replace(fitted, chat=fitted.chat.with_fields(messages=[*fitted.chat.messages, *messages]), size=size)
