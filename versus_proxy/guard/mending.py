"""Mends a history that the server would reject, or that has the model go round in circles."""

import re
from itertools import pairwise

from versus_proxy.chat import Json, Message, ProxyError, call_arguments, marker, tool_name
from versus_proxy.chat.messages import (
    NOTHING_SAID,
    SYSTEM_ROLES,
    as_continuation,
    as_reminder,
    changed,
    is_continuation,
    unreadable_because,
    with_content,
    without_billing_line,
)
from versus_proxy.chat.repairs import Repair
from versus_proxy.history.steps import History, Step
from versus_proxy.settings import Policy
from versus_proxy.upstream.model import Model, uses_jinja

NO_VISION = marker("an image was left out here, because this model can't see images")
STAND_IN_REQUEST = marker("this history has no message from the user; go on with the work")
RENDERERS_THAT_NEED_A_USER = ("qwen3.8",)

# Ollama's renderers that write a system message in its place, by the start of their names.
IN_PLACE = ("qwen3.5", "ornith", "qwen3-vl", "gemma4", "glm-", "nemotron", "cohere", "laguna", "poolside", "glimmer")

_GO_WRITES_ANY_ROLE = re.compile(r"\{\{-?\s*\.Role\s*-?\}\}")
_DEMANDS_ALTERNATION = re.compile(r"raise_exception\([^)]{0,200}alternate")
_JINJA_SINGLES_OUT = re.compile(r"""raise_exception|["']system["']""")

# The model is told from this many equal rounds on. A round has up to so many steps.
TELL_AT = 3
LONGEST_ROUND = 3
REPEAT_NOTE = "\n\n" + marker(
    "you have made this same call several times running, with the same result each time. "
    "Unless you are waiting for it to change, use this result or try something else"
)

_ID_OR_TIME = re.compile(
    r"\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{6,64})\b"
    r"|(?:(?<![a-z])p?id|timestamp)\W{1,4}[\w-]+"
    r"|\d\d?:\d\d:\d\d(?:\.\d+)?|\b\d{1,9}(?:\.\d+)? ?(?:ms|s|secs?|seconds)\b",
    re.IGNORECASE,
)


def mended_history(messages: list[Message], model: Model, policy: Policy) -> tuple[History, list[Repair]]:
    """Mend the messages and read them. No mend depends on later messages, so the next prompt starts the same."""
    repairs = _broken_arguments(messages, policy)
    if not policy.mends:
        return History(messages), []
    messages = _without_billing_line(messages)
    for mend in (_without_images, _with_instructions_placed, _with_user_message, _with_roles_alternating):
        messages, made = mend(messages, model)
        repairs += made
    history, made = _with_repeats_pointed_out(History(messages))
    return history, list(dict.fromkeys(repairs + made))


def _broken_arguments(messages: list[Message], policy: Policy) -> list[Repair]:
    """Report the arguments that decoding could not read, or refuse them if repairs are off."""
    repairs = []
    for message in messages:
        for call in message.get("tool_calls", ()):
            problem = unreadable_because(call)
            if problem is None:
                continue
            if not policy.mends:
                raise ProxyError(problem)
            repairs.append(Repair("broken_arguments", tool_name(call)))
    return repairs


def _without_billing_line(messages: list[Message]) -> list[Message]:
    """Drop Claude Code's billing line, also where a gateway has put its request into another API."""
    first = messages[0]
    kept = without_billing_line(first.get("content", ""))
    if first.get("role") != "system" or kept == first.get("content", ""):
        return messages
    return [with_content(first, kept), *messages[1:]]


def _without_images(messages: list[Message], model: Model) -> tuple[list[Message], list[Repair]]:
    # Audio travels in the same field.
    if model.can("vision") or model.can("audio") or not any(message.get("images") for message in messages):
        return messages, []
    return [_without_image(message) for message in messages], [Repair("image_left_out")]


def _without_image(message: Message) -> Message:
    if not message.get("images"):
        return message
    marked = with_content(message, f"{message.get('content', '')}\n{NO_VISION}".lstrip("\n"))
    del marked["images"]
    return marked


def _with_user_message(messages: list[Message], model: Model) -> tuple[list[Message], list[Repair]]:
    """Add a user's message if the template demands one. A client's summary may have replaced the only one."""
    first = next((at for at, message in enumerate(messages) if message.get("role") != "system"), len(messages))
    has_none = all(message.get("role") != "user" for message in messages)
    opens_without = first == len(messages) or messages[first].get("role") != "user"
    if model.renderer:
        is_needed = has_none and model.renderer.startswith(RENDERERS_THAT_NEED_A_USER)
    elif uses_jinja(model):
        lacks_one = opens_without if "alternate" in model.template else has_none
        is_needed = lacks_one and "raise_exception" in model.template
    else:
        is_needed = has_none and not model.template
    if not is_needed or model.messages:
        return messages, []
    stand_in = as_continuation({"role": "user", "content": STAND_IN_REQUEST})
    return [*messages[:first], stand_in, *messages[first:]], [Repair("user_message_added")]


def _with_roles_alternating(messages: list[Message], model: Model) -> tuple[list[Message], list[Repair]]:
    """Suit a template that demands a reply between two messages of the user's, and doesn't take a call for one.

    Neighbours become one message. After a result, a reply that says nothing is put in.
    """
    if not (uses_jinja(model) and _DEMANDS_ALTERNATION.search(model.template)):
        return messages, []
    mended: list[Message] = []
    repairs = []
    is_unanswered = False
    for message, following in pairwise([*messages, Message()]):
        role = message.get("role")
        if role == "user" and is_unanswered:
            if mended[-1].get("role") != "user":
                mended.append({"role": "assistant", "content": NOTHING_SAID})
                repairs = [Repair("reply_added")]
            elif not model.speaks_openai:
                message = _joined([mended.pop(), message])
            elif not is_continuation(message):
                message = as_continuation(message)
        # The calls are in a message's last part.
        is_last_part = not (model.speaks_openai and is_continuation(following) and following.get("role") == role)
        if role == "user" or (role == "assistant" and is_last_part and not message.get("tool_calls")):
            is_unanswered = role == "user"
        mended.append(message)
    return mended, repairs


def _with_instructions_placed(messages: list[Message], model: Model) -> tuple[list[Message], list[Repair]]:
    """Have a late system message reach the model where it stands.

    Many templates move one to the top, which makes Ollama read the whole prompt again. Others skip or reject it.
    """
    if (
        all(message.get("role") not in SYSTEM_ROLES for message in messages[1:])
        and messages[0].get("role") != "developer"
    ):
        return messages, []
    in_place = _writes_system_in_place(model)
    start = next((at for at, message in enumerate(messages) if message.get("role") not in SYSTEM_ROLES), len(messages))
    opening = [_as_system(message) for message in messages[:start]]
    # A Go template gets neighbours of one role joined by Ollama itself.
    is_one_message = model.speaks_openai and all(map(is_continuation, opening[1:]))
    if len(opening) > 1 and not (in_place or is_one_message) and (model.renderer or uses_jinja(model)):
        opening = [_joined(opening)]
    rest = messages[start:]
    placed = opening + ([_as_system(message) for message in rest] if in_place else _as_reminders(rest, model))
    return placed, [Repair("instruction_placed")] if placed != messages else []


def _writes_system_in_place(model: Model) -> bool:
    if model.renderer:
        return model.renderer.startswith(IN_PLACE)
    if uses_jinja(model):
        return model.takes_late_system or not _JINJA_SINGLES_OUT.search(model.template)
    if ".Messages" in model.template:
        return ".System" not in model.template and bool(_GO_WRITES_ANY_ROLE.search(model.template))
    # Ollama runs a template without a list of messages once for each exchange.
    return ".System" in model.template


def _as_system(message: Message) -> Message:
    return changed(message, {"role": "system"}) if message.get("role") == "developer" else message


def _as_reminders(messages: list[Message], model: Model) -> list[Message]:
    placed: list[Message] = []
    waiting: list[Message] = []
    for message in messages:
        if message.get("role") in SYSTEM_ROLES:
            waiting.append(message)
            continue
        # Nothing may come between a call and its results.
        if waiting and message.get("role") != "tool":
            _add_reminder(placed, _joined(waiting), model)
            waiting = []
            if uses_jinja(model) and placed[-1].get("role") == message.get("role") == "user":
                placed[-1] = _joined([placed[-1], message])
                continue
        placed.append(message)
    if waiting:
        _add_reminder(placed, _joined(waiting), model)
    return placed


def _add_reminder(placed: list[Message], instruction: Message, model: Model) -> None:
    reminder = instruction | {"role": "user", "content": as_reminder(instruction.get("content", ""))}
    previous = placed[-1].get("role")
    # Jinja templates may demand that roles alternate. Others drop the thinking before the last user message.
    keeps_thinking = previous == "tool" and not model.renderer and ".Thinking" in model.template
    if keeps_thinking or (uses_jinja(model) and previous in ("user", "tool")):
        placed[-1] = with_content(placed[-1], _joined([placed[-1], reminder]).get("content", ""))
    else:
        placed.append(as_continuation(reminder))


def _joined(messages: list[Message]) -> Message:
    texts = [message["content"] for message in messages if message.get("content")]
    joined = messages[0] | {"content": "\n\n".join(texts)}
    if images := [image for message in messages for image in message.get("images", ())]:
        joined["images"] = images
    return joined


def _with_repeats_pointed_out(history: History) -> tuple[History, list[Repair]]:
    """Add a note to the results of calls that the model keeps making, with the same results."""
    if not _may_repeat(history.messages):
        return history, []
    noted = list(history.messages)
    repairs: list[Repair] = []
    since_user_spoke: list[Step] = []
    # For each length of a round: how many steps running have repeated the one a round before.
    repeats = dict.fromkeys(range(1, LONGEST_ROUND + 1), 0)
    for step in history.steps:
        for length in repeats:
            is_repeat = len(since_user_spoke) >= length and _is_repeat(since_user_spoke[-length], step)
            repeats[length] = repeats[length] + 1 if is_repeat else 0
        # The earlier notes were reported in their own turns.
        repairs = []
        if any(count >= (TELL_AT - 1) * length for length, count in repeats.items()):
            last = next(entry for entry in reversed(step.entries) if entry.is_result)
            noted[last.position] = with_content(last.message, last.text + REPEAT_NOTE)
            repairs = [] if step.user_speaks else [Repair("repeat_pointed_out", each.tool) for each in step.actions]
        since_user_spoke.append(step)
        if step.user_speaks:
            since_user_spoke.clear()
    return history if noted == history.messages else History(noted), repairs


def _may_repeat(messages: list[Message]) -> bool:
    """Rule out repeats without reading the steps. Commands that are written as text can't be seen from here."""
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
