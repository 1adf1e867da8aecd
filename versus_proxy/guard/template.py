"""Measure what a template adds around each message, from one fixed conversation that Ollama renders.

The result depends on the model alone, so every proxy, after every restart, finds the same cuts.
"""

import re
from dataclasses import replace

from versus_proxy.chat import Call, Json, Message
from versus_proxy.tokens.costs import Allowance
from versus_proxy.tokens.counter import TokenCounter

LANDMARK = re.compile(r"Landmark[A-H]")
TOOL = "look"
KEY = "key"
VALUE = "one\ntwo"
EARLIER_THOUGHT = "EarlierThought"
LATEST_THOUGHT = "LatestThought"
# Text may tokenize differently where it meets the template.
SEAM = 2


def sample_history() -> list[Message]:
    def said(role: str, letter: str) -> Message:
        return {"role": role, "content": f"Landmark{letter}"}

    def tool_round(letter: str, arguments: Json) -> list[Message]:
        call: Call = {"id": "call_1a2b3c4d", "function": {"name": TOOL, "arguments": arguments}}
        result = said("tool", letter) | {"tool_call_id": call["id"]}
        return [{"role": "assistant", "content": "", "tool_calls": [call]}, result]

    talk = [said("user", "A"), said("assistant", "B"), said("user", "C")]
    return [*talk, *tool_round("D", {}), *tool_round("E", {}), *tool_round("F", {KEY: VALUE})]


def thinking_sample() -> list[Message]:
    """Make a history with thoughts both before and after the user's last message."""
    first, _, second, *work = sample_history()[:-2]
    thought: Message = {"thinking": EARLIER_THOUGHT}
    earlier = [first, work[0] | thought, work[1], thought | {"role": "assistant", "content": "."}]
    return [*earlier, second, work[2] | {"thinking": LATEST_THOUGHT}, work[3]]


def with_thinking_measured(allowance: Allowance, thoughts: str, plain: str, counter: TokenCounter) -> Allowance:
    """Compare the renderings of `thinking_sample` and `sample_history`. In both, a call follows the second request."""
    if LATEST_THOUGHT not in thoughts:
        return replace(allowance, thinking="none")
    with_thought, without = (LANDMARK.split(text.partition("LandmarkC")[2])[0] for text in (thoughts, plain))
    around = counter.count(with_thought) - counter.count(without) - counter.count(LATEST_THOUGHT)
    return replace(allowance, thinking="all" if EARLIER_THOUGHT in thoughts else "latest", thought=max(0, around))


def measure_allowance(rendered: str, counter: TokenCounter) -> Allowance:
    """Count the text between the landmarks. What the template doesn't show keeps its cautious default."""
    found = "".join(landmark[-1] for landmark in LANDMARK.findall(rendered))
    gaps = LANDMARK.split(rendered)[1:]
    if not found.startswith("ABC"):
        return Allowance()
    message = max(counter.count(gaps[0]), counter.count(gaps[1])) + SEAM
    if found != "ABCDEF":
        return Allowance(message=message)
    bare_round = counter.count(gaps[3])
    round_with_argument = counter.count(gaps[4])
    return Allowance(
        message=message,
        call=max(0, bare_round - 2 * (message - SEAM) - counter.count(TOOL)) + SEAM,
        argument=max(0, round_with_argument - bare_round - counter.count(KEY) - counter.count(VALUE)) + SEAM,
        escapes_arguments=VALUE not in gaps[4],
    )
