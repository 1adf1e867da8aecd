"""Two other ways to shorten a history, to measure the trim against."""

from benchmarks.trim_measures import Conversation
from versus_proxy.chat import Message

KEPT_SHARE = 0.6


def sliding_window(conversation: Conversation, window: int, history: list[Message]) -> list[Message]:
    """What Ollama does alone: it drops the oldest messages until the rest fits, but no system message nor the last."""
    rendered = conversation.as_rendered(history)
    excess = conversation.size(rendered) - window
    start = 0
    while excess > 0 and start < len(history) - 1:
        if history[start].get("role") != "system":
            excess -= conversation.costs.message(rendered[start])
        start += 1
    return [message for message in history[:start] if message.get("role") == "system"] + history[start:]


def simple_rule(conversation: Conversation, budget: int, history: list[Message]) -> list[Message]:
    """Keep the user's messages. Whenever a request is over the budget, drop old steps to free 40% of the room."""
    sizes = list(map(conversation.costs.message, history))
    stays = [message.get("role") == "system" or bool(conversation.words_in([message])) for message in history]
    replies = [at for at, message in enumerate(history) if message.get("role") == "assistant"]
    fixed = conversation.size([message for message in history if message.get("role") == "system"])
    goal = fixed + (budget - fixed) * KEPT_SHARE
    start = counted = 0
    total = conversation.frame
    for newest, end in zip([0, *replies], [*replies, len(history)], strict=True):
        total += sum(sizes[counted:end])
        counted = end
        if total <= budget:
            continue
        while start < newest and (total > goal or history[start].get("role") != "assistant"):
            total -= 0 if stays[start] else sizes[start]
            start += 1
    return [message for at, message in enumerate(history) if at >= start or stays[at]]
