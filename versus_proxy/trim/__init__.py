"""Pure: messages in; messages that fit, and a list of cuts, out."""

from versus_proxy.chat import Message
from versus_proxy.history.summaries import sends_transcript
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.cuts import Cut, CutKind, count_by_kind
from versus_proxy.trim.transcripts import trim_transcript
from versus_proxy.trim.walk import Limits, Trimmed, walk

__all__ = ["Cut", "CutKind", "Limits", "Trimmed", "count_by_kind", "trim"]


def trim(
    messages: list[Message],
    costs: TokenCosts,
    policy: Policy,
    *,
    frame: int,
    budget: int,
    ceiling: int,
    tighter: Limits | None = None,
) -> Trimmed:
    """The result is over `budget` only for what can't be cut or was read again, and over `ceiling` only if it must be.

    A result that is over the `tighter` limits is cut further, and the cuts that it already had stay where they are.
    """
    if sends_transcript(messages):
        return trim_transcript(messages, costs, policy, frame, min(budget, tighter.budget) if tighter else budget)
    return walk(messages, costs, policy, frame, Limits(budget, ceiling), tighter)
