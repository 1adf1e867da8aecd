"""A prompt as hashes and sizes, which is enough to tell how much of it Ollama's cache holds."""

import math
from array import array
from dataclasses import dataclass

from versus_proxy.chat import Chat
from versus_proxy.guard.decisions import Fitted
from versus_proxy.history.keys import message_key, tools_key
from versus_proxy.status.outline import leading_system
from versus_proxy.tokens.costs import TokenCosts, as_go_json


@dataclass(frozen=True, slots=True)
class Prompt:
    """Its first piece is the system prompt with the tools, since templates differ in their order. Messages follow."""

    system_key: int
    tools_key: int
    keys: "array[int]"
    costs: "array[int]"

    @property
    def cost(self) -> int:
        return sum(self.costs)

    def cost_shared_with(self, other: "Prompt | None") -> int:
        """Of the pieces that both begin with."""
        shared = 0
        for key, other_key, cost in zip(self.keys, other.keys if other else (), self.costs, strict=False):
            if key != other_key:
                break
            shared += cost
        return shared


@dataclass(frozen=True, slots=True)
class Prompts:
    """What one request gave Ollama to read, and what Ollama alone would have made of it."""

    sent: Prompt
    alone: Prompt
    # Tokens for each unit of cost. Costs are cautious, and this brings them to Ollama's own count.
    scale: float
    window: int
    cut_tokens: int

    def read_after(self, cached: "Prompts | None") -> tuple[int, int]:
        """The tokens that Ollama reads, and that it would read alone, with that request in its cache."""
        sent = self.sent.cost - self.sent.cost_shared_with(cached.sent if cached else None)
        alone = self.alone.cost - self.alone.cost_shared_with(cached.alone if cached else None)
        return min(self.window, round(sent * self.scale)), min(self.window, round(alone * self.scale))


def prompts_of(fitted: Fitted, original: Chat, counted: int | None) -> Prompts:
    """`counted` is Ollama's figure for the prompt."""
    costs = fitted.sizer.costs
    window = fitted.window.tokens
    # That figure is too low when Ollama has clipped the prompt, or left its cached part out.
    tokens = counted if counted and counted >= fitted.sizer.plausible(fitted.chat) else fitted.size.tokens
    # The caution is in what we allow for each message. Scaling alone would shrink long results along with that.
    cautious = _prompt(fitted.chat, costs)
    slack = min(max(0, cautious.cost - tokens) // len(cautious.keys), costs.allowance.message + costs.allowance.call)
    whole = _prompt(fitted.chat, costs, slack)
    scale = tokens / whole.cost
    alone = _prompt(original, costs, slack, window / scale)
    if fitted.observed:
        return Prompts(alone, alone, scale, window, cut_tokens=max(0, tokens - window))
    return Prompts(whole, alone, scale, window, cut_tokens=sum(cut.tokens for cut in fitted.cuts))


def _prompt(chat: Chat, costs: TokenCosts, slack: int = 0, limit: float = math.inf) -> Prompt:
    """Each message costs `slack` less. Over `limit`, the oldest messages are dropped as Ollama drops them."""
    messages = chat.messages
    start = leading_system(messages)
    system_key = hash(tuple(map(message_key, messages[:start])))
    tools = tools_key(chat.tools)
    head = costs.allowance.message + sum(map(costs.message, messages[:start]))
    if chat.tools:
        head += costs.text(as_go_json(chat.tools))

    keys = array("q")
    sizes = array("q")
    total = head
    for at in range(len(messages) - 1, start - 1, -1):
        cost = max(1, costs.message(messages[at]) - slack)
        total += cost
        if keys and total > limit:
            break
        keys.append(message_key(messages[at]))
        sizes.append(cost)
    keys.append(hash((system_key, tools)))
    sizes.append(head)
    return Prompt(system_key, tools, keys[::-1], sizes[::-1])
