"""Pure: messages in; messages that fit, and a list of cuts, out.

    opening | logbook, and steps that can't be fetched again | older steps, results shortened | recent steps

`walk` replays the history into a `draft`, and `cutting` makes each cut. A step that goes leaves notes in the `archive`:
passages for the `logbook`, and the step itself if `keeping` finds that it can't be fetched again.
"""

from versus_proxy.history.steps import History
from versus_proxy.history.summaries import sends_transcript
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.cutting import Limits
from versus_proxy.trim.losses import Cut, CutKind, count_by_kind
from versus_proxy.trim.transcripts import trim_transcript
from versus_proxy.trim.walk import Frames, Trimmed, walk

__all__ = ["Cut", "CutKind", "Frames", "Limits", "Trimmed", "count_by_kind", "trim"]


def trim(
    history: History,
    costs: TokenCosts,
    policy: Policy,
    frames: Frames,
    limits: Limits,
    tighter: Limits | None = None,
) -> Trimmed:
    """The result is over the budget only for the user's words, what can't be cut, and what was read again.

    A result that is over the `tighter` limits is cut further, and the cuts that it already had stay where they are.
    """
    if sends_transcript(history.messages):
        return trim_transcript(history.messages, costs, frames.now, min(limits.budget, (tighter or limits).budget))
    return walk(history, costs, policy, frames, limits, tighter)
