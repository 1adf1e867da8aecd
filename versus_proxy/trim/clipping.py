"""Takes the middle out of a text that is too long, and says so in its place."""

from versus_proxy.chat import Message, marker
from versus_proxy.chat.messages import with_content
from versus_proxy.tokens.costs import TokenCosts

# Fewer tokens than this are hardly more than the marker.
SHORTEST_CLIP = 64
# Tokens aren't spread evenly over a text, so each try aims this far below the limit.
AIM = 0.95


def without_middle(text: str, characters: int, *, is_output: bool = False) -> str:
    if len(text) <= characters:
        return text
    head = text[: characters // 2]
    tail = text[len(text) - characters // 2 :]
    missing = f"{len(text) - len(head) - len(tail):,} characters cut from the middle"
    if is_output:
        line = head.count("\n") + 1
        missing += f", from line {line} on"
    return f"{head}\n{marker(missing)}\n{tail}"


def clipped(text: str, limit: int, costs: TokenCosts, *, is_output: bool = False) -> str:
    """The two ends of `text` in at most `limit` tokens, or only the marker if that is too few."""
    kept = text
    characters = len(text)
    while characters and (tokens := costs.text(kept)) > limit:
        characters = int(characters * AIM * max(0, limit) / tokens)
        kept = without_middle(text, characters, is_output=is_output)
    return kept


def clipped_result(result: Message, limit: int, costs: TokenCosts) -> Message:
    """Its images count towards `limit`, and go whole if they take most of it."""
    text = result.get("content", "")
    if costs.images(result) > limit - SHORTEST_CLIP:
        if result.get("images"):
            text += "\n" + marker("the images of this result don't fit in the window")
        result = with_content(result, text)
        result.pop("images", None)
    return with_content(result, clipped(text, limit - costs.images(result), costs, is_output=True))


def even_limit(sizes: list[int], total: int) -> int:
    """The highest limit on each of `sizes` that brings their sum down to `total`."""
    for small, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - small)
        if size > share:
            return share
        total -= size
    return max(sizes, default=0)
