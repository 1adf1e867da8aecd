"""Shortens a request for a summary that holds the whole history as the text of one message, as OpenCode's does.

A result in it can imitate any label, so nothing is moved or restated: each passage only gets shorter where it stands.
"""

import re

from versus_proxy.chat import Message, marker
from versus_proxy.chat.messages import with_content
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.clipping import HEAD, TAIL, clipped, without_middle
from versus_proxy.trim.losses import Cut
from versus_proxy.trim.walk import Trimmed

_RESULT = r"\[(?:Tool result|Tool error|Shell)\]: "
_CALL = r"\[(?:Assistant|Bot) tool calls?\]: "
_THOUGHT = r"\[(?:Assistant|Bot) (?:reasoning|thinking)\]: "
_TALK = r"\[(?:Assistant|Bot|System update|Synthetic context)\]: "
_PASSAGE = re.compile(rf"\n(?={_RESULT}|{_CALL}|{_THOUGHT}|{_TALK}|\[User\]: )")
_END = "\n</conversation>"
# Each pass takes the oldest passages first: those that it is for, and the characters that stay of their start and end.
_PASSES = (
    (_RESULT, HEAD, TAIL),
    (_CALL, 2 * HEAD, 0),
    (_THOUGHT, HEAD, 2 * TAIL),
    (rf"{_RESULT}|{_CALL}(?!\w*(?i:edit|write|patch))|{_THOUGHT}", 0, 0),
    (_TALK, 2 * HEAD, TAIL),
)
_PASSAGES_CUT = marker("cut")


def trim_transcript(messages: list[Message], costs: TokenCosts, frame: int, budget: int) -> Trimmed:
    """The instructions around the history stay whole, and so does the reserve for the summary."""
    untrimmed = frame + sum(map(costs.message, messages))
    *others, request = messages
    text = request.get("content", "")
    history, end, after = text.rpartition(_END) if _END in text else (text, "", "")
    room = budget - (untrimmed - costs.text(text)) - costs.text(end + after) - 1
    if untrimmed <= budget or room <= 0:
        return Trimmed(messages, untrimmed, untrimmed, [], 0)
    shortened = _shortened(_PASSAGE.split(history), room, costs)
    kept = clipped(shortened, room, costs)
    sent = [*others, with_content(request, kept + end + after)]
    tokens = frame + sum(map(costs.message, sent))
    cut = Cut("output", len(others), "user", None, untrimmed - tokens, instruction=kept != shortened)
    return Trimmed(sent, tokens, untrimmed, [cut], len(messages))


def _shortened(originals: list[str], room: int, costs: TokenCosts) -> str:
    passages = list(originals)
    sizes = [costs.text(passage) + 1 for passage in passages]
    excess = sum(sizes) - room
    for label, head, tail in _PASSES:
        for at, original in enumerate(originals):
            if excess <= 0 or not (found := re.match(label, original)):
                continue
            if head:
                short = without_middle(original, head, tail)
                if sizes[at] - costs.text(short) > excess + HEAD:
                    short = clipped(original, sizes[at] - excess - 1, costs)
            elif _stands_for_nothing(passages, at):
                short = ""
            else:
                short = found[0] + _PASSAGES_CUT
            size = costs.text(short) + bool(short)
            if size < sizes[at]:
                excess -= sizes[at] - size
                passages[at], sizes[at] = short, size
    return "\n".join(filter(None, passages))


def _stands_for_nothing(passages: list[str], at: int) -> bool:
    """True if a neighbour was cut whole already, so that one marker can stand for both."""
    before = passages[at - 1] if at else "."
    return not before or before.endswith(f"]: {_PASSAGES_CUT}")
