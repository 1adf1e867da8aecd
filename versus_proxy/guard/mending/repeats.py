"""Tells a model that it makes the same calls and gets the same results, round after round."""

import re

from versus_proxy.chat import Json, Message, call_arguments, marker, tool_name
from versus_proxy.chat.messages import with_content
from versus_proxy.chat.repairs import Repair
from versus_proxy.history.steps import Step, read_steps
from versus_proxy.upstream.model import Model

# The model is told from this many equal rounds on. A round has up to so many steps.
TELL_AT = 3
LONGEST_ROUND = 3
NOTE = "\n\n" + marker(
    "you have made this same call several times running, with the same result each time. "
    "Unless you are waiting for it to change, use this result or try something else"
)

_ID_OR_TIME = re.compile(
    r"\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{6,64})\b"
    r"|(?:(?<![a-z])p?id|timestamp)\W{1,4}[\w-]+"
    r"|\d\d?:\d\d:\d\d(?:\.\d+)?|\b\d{1,9}(?:\.\d+)? ?(?:ms|s|secs?|seconds)\b",
    re.IGNORECASE,
)


def with_repeats_pointed_out(messages: list[Message], _: Model) -> tuple[list[Message], list[Repair]]:
    if not _may_repeat(messages):
        return messages, []
    noted = list(messages)
    repairs: list[Repair] = []
    since_user_spoke: list[Step] = []
    # For each length of a round: how many steps running have repeated the one a round before.
    repeats = dict.fromkeys(range(1, LONGEST_ROUND + 1), 0)
    for step in read_steps(messages):
        for length in repeats:
            is_repeat = len(since_user_spoke) >= length and _is_repeat(since_user_spoke[-length], step)
            repeats[length] = repeats[length] + 1 if is_repeat else 0
        # The earlier notes were reported in their own turns.
        repairs = []
        if any(count >= (TELL_AT - 1) * length for length, count in repeats.items()):
            last = next(entry for entry in reversed(step.entries) if entry.is_result)
            noted[last.position] = with_content(last.message, last.text + NOTE)
            repairs = [] if step.user_speaks else [Repair("repeat_pointed_out", each.tool) for each in step.actions]
        since_user_spoke.append(step)
        if step.user_speaks:
            since_user_spoke.clear()
    return noted, repairs


def _may_repeat(messages: list[Message]) -> bool:
    """Much quicker than reading the steps. Commands that are written as text can't be seen from here."""
    calls = [message["tool_calls"][0] for message in messages if message.get("tool_calls")]
    made = [(tool_name(call), call_arguments(call)) for call in calls]
    span = (TELL_AT - 1) * LONGEST_ROUND + 1
    return not made or any(made[at : at + span].count(one) >= TELL_AT for at, one in enumerate(made))


def _is_repeat(earlier: Step, step: Step) -> bool:
    if _calls(earlier) != _calls(step) or not any(action.results for action in step.actions):
        return False
    return _images(earlier) == _images(step) and _results(earlier) == _results(step)


def _calls(step: Step) -> list[tuple[str, Json]]:
    return [(action.tool, action.arguments) for action in step.actions]


def _images(step: Step) -> list[object]:
    return [entry.message.get("images") for entry in step.entries if entry.is_result]


def _results(step: Step) -> list[object]:
    outcomes = [action.outcome for action in step.actions]
    return [(_ID_OR_TIME.sub("", outcome.output), outcome.exit_code) for outcome in outcomes]
