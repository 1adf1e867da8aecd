"""Takes the middle out of a text that is too long, and says so in its place."""

from collections.abc import Callable

from versus_proxy.chat import marker
from versus_proxy.tokens.costs import TokenCosts

# The characters that a shortened result keeps of its start and of its end, where a command's verdict stands.
HEAD = 120
TAIL = 240
# Fewer tokens than this are hardly more than the marker.
SHORTEST_CLIP = 64
# Tokens aren't spread evenly over a text, so each try aims this far below the limit.
AIM = 0.98

# Takes a text and the part of it that is cut; gives the words for the marker.
Wording = Callable[[str, slice], str]


def characters_cut(_: str, cut: slice) -> str:
    return f"{cut.stop - cut.start:,} characters cut"


def lines_cut(text: str, cut: slice) -> str:
    """For a result that the model has just asked for, and can never see whole."""
    first = text.count("\n", 0, cut.start + 1) + 1
    last = text.count("\n", 0, cut.stop - 1) + 1
    missing = f"lines {first} to {last} of this result cut" if last > first else characters_cut(text, cut)
    return f"{missing}, to fit the window. If you need them, ask for a smaller range"


def without_middle(text: str, head: int = HEAD, tail: int = TAIL, wording: Wording = characters_cut) -> str:
    """Keep up to `head` characters of the start and `tail` of the end, in whole lines where they are short."""
    if len(text) <= head + tail:
        return text
    start, stop = head, len(text) - tail
    if (line_end := text.rfind("\n", head // 2, head + 1)) >= 0:
        start = line_end
    if (line_end := text.find("\n", stop - 1, stop + tail // 2)) >= 0:
        stop = line_end + 1
    return "\n".join(filter(None, [text[:start], marker(wording(text, slice(start, stop))), text[stop:]]))


def clipped(text: str, limit: int, costs: TokenCosts, wording: Wording = characters_cut) -> str:
    """Keep the two ends of `text` in at most `limit` tokens, or only the marker if that is too few."""
    kept = text
    characters = len(text)
    while characters and (tokens := costs.text(kept)) > limit:
        characters = int(characters * AIM * max(0, limit) / tokens)
        kept = without_middle(text, characters // 2, characters // 2, wording)
    return kept


def even_limit(sizes: list[int], total: int) -> int:
    """Find the highest limit on each of `sizes` that brings their sum down to `total`."""
    for small, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - small)
        if size > share:
            return share
        total -= size
    return max(sizes, default=0)
