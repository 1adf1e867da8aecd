"""Where a prompt's tokens go."""

from collections import Counter
from dataclasses import dataclass

from versus_proxy.chat import Chat, call_arguments, tool_name
from versus_proxy.guard.tools.shown import by_server
from versus_proxy.tokens.costs import TokenCosts, as_go_json
from versus_proxy.upstream.model import Model

PART_NAMES = ("system", "tools", "history", "results", "images", "template")
_PART_OF_ROLE = {"system": "system", "tool": "results"}


@dataclass(frozen=True, slots=True)
class Parts:
    """`kinds` adds up to the prompt's size. `tools` divides its "tools" entry, largest first."""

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
