"""Mends a history that Ollama would reject on every turn from now on. What Ollama can run is left as it is."""

from dataclasses import replace

from versus_proxy.chat import Chat, Message, ProxyError, marker, tool_name
from versus_proxy.chat.messages import as_continuation, unreadable_because, with_content, without_billing_line
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.mending.instructions import with_instructions_placed
from versus_proxy.guard.mending.repeats import with_repeats_pointed_out
from versus_proxy.settings import Policy
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.notation import uses_jinja

NO_VISION = marker("an image was left out here, because this model can't see images")
STAND_IN_REQUEST = marker("this history has no message from the user; go on with the work")
RENDERERS_THAT_NEED_A_USER = ("qwen3.8",)


def mends(policy: Policy) -> bool:
    return policy.repair and policy.on_overflow != "observe"


def mend_history(chat: Chat, model: Model, policy: Policy) -> Chat:
    """Each mend depends only on the messages up to its place, so the next turn's prompt starts the same."""
    if chat.route != "chat" or not chat.messages:
        return chat
    repairs = _broken_arguments(chat.messages, policy)
    if not mends(policy):
        return chat
    messages = _without_billing_line(chat.messages)
    for mend in (_without_images, with_instructions_placed, _with_user_message, with_repeats_pointed_out):
        messages, made = mend(messages, model)
        repairs += made
    return replace(chat.with_fields(messages=messages), mended=tuple(dict.fromkeys(repairs)))


def _broken_arguments(messages: list[Message], policy: Policy) -> list[Repair]:
    """Decoding has marked them already, but it doesn't know whether they may pass."""
    repairs = []
    for message in messages:
        for call in message.get("tool_calls", ()):
            problem = unreadable_because(call)
            if problem is None:
                continue
            if not mends(policy):
                raise ProxyError(problem)
            repairs.append(Repair("broken_arguments", tool_name(call)))
    return repairs


def _without_billing_line(messages: list[Message]) -> list[Message]:
    """A gateway may have put Claude Code's request into another API's form."""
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
    """A client's summary may stand where the user's first message was."""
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
