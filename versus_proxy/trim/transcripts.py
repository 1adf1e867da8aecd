"""Trims a request for a summary that holds the whole history as the text of one message."""

from versus_proxy.chat import Message
from versus_proxy.chat.messages import with_content
from versus_proxy.history.transcripts import read_transcript, write_transcript
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.clipping import clipped
from versus_proxy.trim.cuts import Cut
from versus_proxy.trim.logbook import END, GO_ON
from versus_proxy.trim.walk import Limits, Trimmed, walk


def trim_transcript(messages: list[Message], costs: TokenCosts, policy: Policy, frame: int, budget: int) -> Trimmed:
    """The instructions around the history stay whole, and so does the reserve for the summary."""
    untrimmed = frame + sum(map(costs.message, messages))
    if untrimmed <= budget:
        return Trimmed(messages, untrimmed, untrimmed, [], 0)
    *others, request = messages
    before, history, after = read_transcript(request.get("content", ""))
    around = untrimmed - costs.text(request.get("content", "")) + costs.text(before) + costs.text(after)
    inner = walk(history, costs, policy, around, Limits(budget, budget), None)
    # The model is to sum the work up, not to go on with it.
    written = write_transcript(inner.messages).replace(f"{END}\n\n{GO_ON}", f"{END}\n\nThe latest request was: ", 1)
    kept = clipped(written, budget - around, costs)
    sent = [*others, with_content(request, before + kept + after)]
    tokens = frame + sum(map(costs.message, sent))
    took_words = kept != written or any(cut.instruction for cut in inner.cuts)
    cut = Cut("output", len(others), "user", None, untrimmed - tokens, took_words)
    return Trimmed(sent, tokens, untrimmed, [cut], len(messages))
