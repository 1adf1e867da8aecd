"""Has a system or developer message reach the model where it stands.

Many templates move a late one to the top, which makes Ollama read the whole prompt again. Others skip or reject it.
"""

import re

from versus_proxy.chat import Message
from versus_proxy.chat.messages import as_continuation, as_reminder, with_content
from versus_proxy.chat.repairs import Repair
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.notation import uses_jinja

ROLES = ("system", "developer")
# Ollama's renderers that write a system message in its place, by the start of their names.
IN_PLACE = ("qwen3.5", "ornith", "qwen3-vl", "gemma4", "glm-", "nemotron", "cohere", "laguna", "poolside", "glimmer")

_GO_WRITES_ANY_ROLE = re.compile(r"\{\{-?\s*\.Role\s*-?\}\}")
_JINJA_SINGLES_OUT = re.compile(r"""raise_exception|["']system["']""")


def with_instructions_placed(messages: list[Message], model: Model) -> tuple[list[Message], list[Repair]]:
    if all(message.get("role") not in ROLES for message in messages[1:]) and messages[0].get("role") != "developer":
        return messages, []
    in_place = _writes_system_in_place(model)
    start = next((at for at, message in enumerate(messages) if message.get("role") not in ROLES), len(messages))
    opening = [_as_system(message) for message in messages[:start]]
    # A Go template gets neighbours of one role joined by Ollama itself.
    if len(opening) > 1 and not in_place and (model.renderer or uses_jinja(model)):
        opening = [_joined(opening)]
    rest = messages[start:]
    placed = opening + ([_as_system(message) for message in rest] if in_place else _as_reminders(rest, model))
    return placed, [Repair("instruction_placed")] if placed != messages else []


def _writes_system_in_place(model: Model) -> bool:
    if model.renderer:
        return model.renderer.startswith(IN_PLACE)
    if uses_jinja(model):
        return not _JINJA_SINGLES_OUT.search(model.template)
    if ".Messages" in model.template:
        return ".System" not in model.template and bool(_GO_WRITES_ANY_ROLE.search(model.template))
    # Ollama runs a template without a list of messages once for each exchange.
    return ".System" in model.template


def _as_system(message: Message) -> Message:
    return message | {"role": "system"} if message.get("role") == "developer" else message


def _as_reminders(messages: list[Message], model: Model) -> list[Message]:
    placed: list[Message] = []
    waiting: list[Message] = []
    for message in messages:
        if message.get("role") in ROLES:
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
