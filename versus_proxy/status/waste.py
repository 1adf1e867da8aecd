"""Finds room and time that a conversation spends for little: on tools that are never called, and on thinking."""

import glob
import json
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass

from versus_proxy.chat import Chat, to_json, tool_name
from versus_proxy.exchange import Exchange
from versus_proxy.guard.decisions import Decision
from versus_proxy.guard.tools import UNGROUPED, everyday_tools, server_of_each
from versus_proxy.settings import Policy
from versus_proxy.status.habits import TOO_OFTEN, TURNS_FOR_THE_REST, Flag

LONGEST_TOOL_NAME = 80

# Tools are called unused after this many replies, if they take both this many tokens and this share of the budget.
REPLIES_TO_JUDGE_TOOLS = 5
LEAST_UNUSED_TOKENS = 500
LEAST_UNUSED_SHARE = 0.03
NAMED_TOOLS = 8

# Less thinking than this, over the last turns, isn't worth a setting.
LEAST_THOUGHT_TOKENS = 1000
SMALLEST_THINKING_BUDGET = 128


def called_tools(exchange: Exchange, chat: Chat) -> set[str]:
    """Name the offered tools that the history or the reply calls. Slow on a large chat."""
    calls = [call for message in chat.messages for call in message.get("tool_calls", ())]
    calls += [call for outcome in exchange.outcomes for call in outcome.written.good_calls]
    return set(map(tool_name, calls)) & set(map(tool_name, chat.tools))


def unused_tools_flag(decision: Decision, costs: dict[str, int], used: Collection[str], policy: Policy) -> Flag | None:
    """Name the largest tools that aren't `used`. An agent's everyday tools may yet be needed, and are never named."""
    needed = {*used, *everyday_tools(decision.chat.tools, policy)}
    servers = server_of_each(costs)
    in_use = {servers[name] for name in needed if name in servers} | {UNGROUPED}
    unused = Counter[str]()
    for name, tokens in costs.items():
        if name not in needed and len(name) <= LONGEST_TOOL_NAME:
            server = servers[name]
            unused[glob.escape(name) if server in in_use else glob.escape(server[:-1]) + "*"] += tokens
    largest = dict(unused.most_common(NAMED_TOOLS))
    tokens = sum(largest.values())
    if tokens < max(LEAST_UNUSED_TOKENS, decision.budget.prompt * LEAST_UNUSED_SHARE):
        return None
    listed = ", ".join(f"{name} ({cost:,})" for name, cost in largest.items())
    line = f"deny_tools = {json.dumps([*policy.deny_tools, *largest], ensure_ascii=False)}"
    return Flag(
        "unused_tools",
        f"Tools that the model hasn't called take about {tokens:,} tokens of each prompt: {listed}.",
        f"If you don't need them, put this in the settings file: `{line}`",
    )


@dataclass(frozen=True, slots=True)
class ThinkingTime:
    """How much of one turn the model thought."""

    tokens: int
    seconds: float
    whole_turn: float

    @classmethod
    def of(cls, exchange: Exchange) -> "ThinkingTime":
        """Divide the time of writing by the thinking's share of the text. Slow on a long reply."""
        ends = [outcome.finished for outcome in exchange.outcomes if outcome.finished]
        reading = sum(end.prompt_seconds or 0 for end in ends)
        writing = sum(end.reply_seconds or 0 for end in ends)
        if not writing or len(ends) < len(exchange.outcomes):
            writing = max(writing, exchange.seconds - reading)
        written = [outcome.written for outcome in exchange.outcomes]
        thought = sum(len(one.thinking) for one in written)
        rest = sum(len(one.text) + sum(len(to_json(call)) for call in one.good_calls) for one in written)
        share = thought / max(1, thought + rest)
        tokens = sum(outcome.reply_tokens for outcome in exchange.outcomes)
        return cls(int(tokens * share), writing * share, max(exchange.seconds, reading + writing))


def thinking_flag(turns: deque[ThinkingTime]) -> Flag | None:
    thinking, whole = sum(turn.seconds for turn in turns), sum(turn.whole_turn for turn in turns)
    tokens = sum(turn.tokens for turn in turns)
    if len(turns) < TOO_OFTEN or tokens < LEAST_THOUGHT_TOKENS or 2 * thinking <= whole:
        return None
    half = max(SMALLEST_THINKING_BUDGET, int(round(tokens / len(turns) / 2, -2)))
    return Flag(
        "long_thinking",
        f"Thinking took about {thinking / whole:.0%} of the last {len(turns)} turns' time, "
        f"with {tokens // len(turns):,} tokens a turn.",
        f"For quicker turns, lower the client's reasoning effort, or set `thinking_budget = {half}`.",
    )


class Waste:
    """Holds one conversation's flags on tools and thinking."""

    def __init__(self) -> None:
        self.unused_tools: Flag | None = None
        self.thinking: deque[ThinkingTime] = deque(maxlen=TURNS_FOR_THE_REST)

    def flags(self) -> list[Flag]:
        return [flag for flag in (self.unused_tools, thinking_flag(self.thinking)) if flag]
