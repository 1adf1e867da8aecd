"""The ways to make one message smaller. Each but that of thinking leaves a marker that says what is missing."""

from collections.abc import Callable

from versus_proxy.chat import Call, Json, Message, call_arguments, marker
from versus_proxy.tokens.costs import TokenCosts, as_go_json
from versus_proxy.trim import wording

# Text this short costs little more than its marker would.
WORTH_CUTTING = 48
# Of what a clip keeps, the share that comes from the start.
HEAD_SHARE = 0.6
# A clip aims this far below its limit, and is good enough once it fills the second share.
CLIP_AIM = 0.98
CLIP_FILLED = 0.9
CLIP_TRIES = 8
WRAPPERS_REMOVED = marker("old context removed") + "\n"

Edit = Callable[[Message], Message]


def with_text(message: Message, text: str) -> Message:
    return message | {"content": text}


def has_thinking(message: Message) -> bool:
    return bool(message.get("thinking")) or wording.after_thinking(message.get("content", "")) is not None


def without_thinking(message: Message) -> Message:
    """It gets no marker: a model would take one for its own thought, and most templates drop old thinking anyway."""
    if message.get("thinking"):
        message = message.copy()
        del message["thinking"]
    if message.get("role") != "assistant":
        return message
    said = wording.after_thinking(message.get("content", ""))
    return message if said is None else with_text(message, said)


def without_images(message: Message) -> Message:
    count = len(message.get("images", ()))
    if not count:
        return message
    noun = "images" if count > 1 else "image"
    message = with_note_after(message, marker(f"{count} {noun} removed to save room"))
    del message["images"]
    return message


def without_wrappers(message: Message) -> Message:
    unwrapped = wording.unwrap(message.get("content", ""))
    if not unwrapped.tags:
        return message
    return with_text(message, WRAPPERS_REMOVED + unwrapped.words)


def without_text(message: Message, why: str) -> Message:
    """The tags of a wrapped result stay, since templates go by them to find the user's last query."""
    opening, closing = _enclosing_tags(message.get("content", ""))
    return with_text(message, f"{opening}{marker(why)}{closing}")


def with_note_after(message: Message, note: str) -> Message:
    text = message.get("content", "")
    _, closing = _enclosing_tags(text)
    if closing:
        text = text.rstrip().removesuffix(closing)
    return with_text(message, f"{text}\n{note}{closing}" if text else note)


def with_note_before(message: Message, note: str) -> Message:
    text = message.get("content", "")
    if wording.after_thinking(text) is not None:
        return with_note_after(message, note)
    return with_text(message, f"{note}\n{text}" if text else note)


def with_calls(message: Message, calls: list[Call]) -> Message:
    if calls == message["tool_calls"]:
        return message
    return message | {"tool_calls": calls}


def with_argument(call: Call, name: str, value: object) -> Call:
    return _with_arguments(call, call_arguments(call) | {name: value})


def with_short_arguments(call: Call, costs: TokenCosts, cap: int = 0) -> Call:
    """Replace each bulky value with a marker, or with its head and tail if `cap` has room for them."""
    arguments = {name: _short_value(value, costs, cap) for name, value in call_arguments(call).items()}
    if arguments == call_arguments(call):
        return call
    return _with_arguments(call, arguments)


def capped(message: Message, cap: int, costs: TokenCosts) -> Message:
    """The message with no piece of it over `cap` tokens."""
    if text := message.get("content"):
        message = with_text(message, head_and_tail(text, cap, costs, is_output=message.get("role") == "tool"))
    if costs.images(message) > cap:
        message = without_images(message)
    if calls := message.get("tool_calls"):
        message = with_calls(message, [with_short_arguments(call, costs, cap) for call in calls])
    return message


def piece_sizes(message: Message, costs: TokenCosts) -> list[int]:
    """The sizes of the pieces that `capped` can shorten."""
    sizes = [costs.text(message.get("content", "")), costs.images(message)]
    for call in message.get("tool_calls", ()):
        sizes += map(costs.value, call_arguments(call).values())
    return sizes


def head_and_tail(text: str, limit: int, costs: TokenCosts, *, is_output: bool = False) -> str:
    """`text` in at most `limit` tokens, or as few as are worth keeping, its middle replaced with a marker."""
    limit = max(limit, WORTH_CUTTING)
    tokens = costs.text(text)
    if tokens <= limit:
        return text
    best = _without_middle(text, 0, is_output)
    marker_tokens = costs.text(best)
    # Tokens aren't spread evenly over a text, so each try corrects the next.
    fits, too_long = 0, len(text)
    keep = len(text)
    for _ in range(CLIP_TRIES):
        keep = int(keep * CLIP_AIM * (limit - marker_tokens) / max(1, tokens - marker_tokens))
        if not fits < keep < too_long:
            keep = (fits + too_long) // 2
        clipped = _without_middle(text, keep, is_output)
        tokens = costs.text(clipped)
        if tokens > limit:
            too_long = keep
            continue
        fits, best = keep, clipped
        if tokens >= limit * CLIP_FILLED:
            break
    return best


def _with_arguments(call: Call, arguments: Json) -> Call:
    return call | {"function": call["function"] | {"arguments": arguments}}


def _without_middle(text: str, keep: int, is_output: bool) -> str:
    opening, closing = _enclosing_tags(text)
    head_length = int(keep * HEAD_SHARE)
    head = text[: max(head_length, len(opening))]
    tail = text[len(text) - max(keep - head_length, len(closing)) :]
    missing = f"{len(text) - len(head) - len(tail):,} characters cut from the middle"
    if is_output:
        first_line = head.count("\n") + 1
        missing += f", from line {first_line} on; ask for a smaller part"
    return f"{head}\n{marker(missing)}\n{tail}"


def _short_value(value: object, costs: TokenCosts, cap: int) -> object:
    tokens = costs.value(value)
    if tokens <= max(cap, WORTH_CUTTING):
        return value
    text = value if isinstance(value, str) else as_go_json(value)
    if cap > WORTH_CUTTING:
        # An argument may cost more than its text, by its escapes.
        note = head_and_tail(text, cap * costs.text(text) // tokens, costs)
    else:
        note = marker(f"{len(text):,} characters removed")
    # Templates may iterate over a value, so it keeps its type.
    if isinstance(value, list):
        return [note]
    if isinstance(value, dict):
        return {"removed": note}
    return note


def _enclosing_tags(text: str) -> tuple[str, str]:
    for tag in wording.OUTPUT_TAGS:
        if text.startswith(f"<{tag}>") and text[-wording.EDGE :].rstrip().endswith(f"</{tag}>"):
            return f"<{tag}>", f"</{tag}>"
    return "", ""
