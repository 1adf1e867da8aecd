"""Notices a model that makes the same calls and gets the same results, step after step."""

from versus_proxy.chat import Json, Message, marker
from versus_proxy.chat.messages import with_content
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.model import Model
from versus_proxy.history.steps import Step, read_steps

# From this many in a row, the model is told.
TELL_AT = 3
# After this many, one more is stopped.
STOP_AFTER = 6
NOTE = "\n\n" + marker(
    "you have made this same call several times running, with the same result each time. "
    "Unless you are waiting for it to change, use this result or try something else"
)


def with_repeats_pointed_out(messages: list[Message], _: Model) -> tuple[list[Message], list[Repair]]:
    noted = list(messages)
    repairs: list[Repair] = []
    for step, times in _counted(messages):
        # The earlier notes were reported in their own turns.
        repairs = []
        if times >= TELL_AT:
            last = next(entry for entry in reversed(step.entries) if entry.is_result)
            noted[last.position] = with_content(last.message, last.text + NOTE)
            repairs = [] if step.user_speaks else [Repair("repeat_pointed_out", each.tool) for each in step.actions]
    return noted, repairs


def worn_out_calls(messages: list[Message]) -> list[tuple[str, Json]]:
    """The name and arguments of each call that must not be made yet again."""
    step, times = _counted(messages)[-1]
    if times < STOP_AFTER or step.user_speaks:
        return []
    return _calls(step)


def _counted(messages: list[Message]) -> list[tuple[Step, int]]:
    """Each step, and how many times running it has been made. The count starts afresh when the user speaks."""
    counted: list[tuple[Step, int]] = []
    for step in read_steps(messages):
        previous, times = counted[-1] if counted else (Step(), 0)
        counted.append((step, times + 1 if _is_repeat(previous, step) else 1))
    return counted


def _is_repeat(previous: Step, step: Step) -> bool:
    if _calls(previous) != _calls(step) or previous.user_speaks:
        return False
    return any(action.results for action in step.actions) and _results(previous) == _results(step)


def _calls(step: Step) -> list[tuple[str, Json]]:
    return [(action.tool, action.arguments) for action in step.actions]


def _results(step: Step) -> list[object]:
    images = [entry.message.get("images") for entry in step.entries if entry.is_result]
    return [*images, *(action.outcome for action in step.actions)]
