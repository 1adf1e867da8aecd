"""The ways to make one message smaller. Each leaves a marker that says what is missing."""

from versus_proxy.chat import Call, Message, call_arguments, marker
from versus_proxy.tokens.costs import TokenCosts, as_go_json

# Text this short costs little more than its marker would.
WORTH_CUTTING = 48


def without_thinking(message: Message, costs: TokenCosts) -> Message:
    if costs.text(message.get("thinking", "")) <= WORTH_CUTTING // 2:
        return message
    return message | {"thinking": marker("thinking removed")}


def without_images(message: Message) -> Message:
    if not (images := message.get("images")):
        return message
    noun = "images" if len(images) > 1 else "image"
    note = marker(f"{len(images)} {noun} removed to save room")
    rest = message.copy()
    del rest["images"]
    return rest | {"content": f"{message.get('content', '')}\n{note}".lstrip("\n")}


def without_output(message: Message, costs: TokenCosts, why: str = "call the tool again if you need it") -> Message:
    tokens = costs.text(message.get("content", ""))
    return message | {"content": marker(f"output removed; {why}")} if tokens > WORTH_CUTTING else message


def with_short_arguments(call: Call, costs: TokenCosts, keep: int = 0) -> Call:
    """Replace each bulky value with a marker, or with its head and tail if `keep` has room for them."""

    def shorten(value: object) -> object:
        tokens = costs.value(value)
        if tokens <= max(keep, WORTH_CUTTING):
            return value
        if keep > WORTH_CUTTING and isinstance(value, str):
            return head_and_tail(value, keep * costs.text(value) // tokens, costs)
        note = marker(f"{len(value if isinstance(value, str) else as_go_json(value)):,} characters removed")
        # Templates may iterate over a value, so it keeps its type.
        if isinstance(value, list):
            return [note]
        return {"removed": note} if isinstance(value, dict) else note

    arguments = {key: shorten(value) for key, value in call_arguments(call).items()}
    return (
        call if arguments == call_arguments(call) else call | {"function": call["function"] | {"arguments": arguments}}
    )


def capped(message: Message, cap: int, costs: TokenCosts) -> Message:
    """The message with no piece of it over `cap` tokens."""
    if costs.image * len(message.get("images", ())) > cap:
        message = without_images(message)
    message = message.copy()
    for key in ("content", "thinking"):
        if key in message:
            message[key] = head_and_tail(message[key], cap, costs)
    if "tool_calls" in message:
        message["tool_calls"] = [with_short_arguments(call, costs, cap) for call in message["tool_calls"]]
    return message


def piece_sizes(message: Message, costs: TokenCosts) -> list[int]:
    """The sizes of the pieces that `capped` can shorten."""
    values = [value for call in message.get("tool_calls", ()) for value in call_arguments(call).values()]
    texts = [costs.text(message.get("content", "")), costs.text(message.get("thinking", ""))]
    return [*texts, *map(costs.value, values), costs.image * len(message.get("images", ()))]


def head_and_tail(text: str, limit: int, costs: TokenCosts) -> str:
    """`text` in at most `limit` tokens, its middle replaced with a marker."""
    tokens = costs.text(text)
    if tokens <= max(limit, WORTH_CUTTING):
        return text
    keep = len(text) * limit // tokens
    while True:
        head, tail = text[: keep * 3 // 5], text[len(text) - keep * 2 // 5 :]
        note = marker(f"{len(text) - len(head) - len(tail):,} characters cut from the middle")
        clipped = f"{head}\n{note}\n{tail}"
        size = costs.text(clipped)
        if size <= limit or not keep:
            return clipped
        keep = keep * limit * 49 // (size * 50)
