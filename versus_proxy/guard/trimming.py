"""Runs the trim on a chat that is over its budget, with this model's costs and margins."""

import asyncio
from dataclasses import replace

from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.sizer import Frame
from versus_proxy.settings import Policy
from versus_proxy.trim import trim

# A trimmed prompt that is still this many windows long isn't worth an exact count.
WORTH_RENDERING = 2


async def trimmed(whole: Fitted, policy: Policy) -> Fitted:
    """The result is still over the budget if what can't be cut is."""
    sizer = whole.sizer
    frame = await sizer.frame(whole.chat)
    fitted = await _within(whole, frame, policy)
    if not fitted.cuts and whole.size.tokens > sizer.margin("trimmed").add(fitted.untrimmed):
        # The template costs more here than its measured allowances; aim lower by as much.
        fitted = await _within(whole, frame, policy, lower_by=whole.size.tokens - fitted.untrimmed)
        fitted = replace(fitted, size=await sizer.exact(fitted.chat))
    elif _needs_exact_size(fitted):
        fitted = replace(fitted, size=await sizer.exact(fitted.chat))
    return fitted if fitted.cuts else replace(fitted, untrimmed=whole.size.tokens)


async def _within(whole: Fitted, frame: Frame, policy: Policy, lower_by: int = 0) -> Fitted:
    margin = whole.sizer.margin("trimmed")
    result = await asyncio.to_thread(
        trim,
        whole.chat.messages,
        frame.costs,
        policy,
        frame=frame.tokens,
        budget=margin.remove(whole.budget.prompt) - lower_by,
        ceiling=margin.remove(whole.budget.ceiling) - lower_by,
    )
    if not result.cuts:
        return replace(whole, untrimmed=result.untrimmed)
    return replace(
        whole,
        chat=whole.chat.with_fields(messages=result.messages),
        size=whole.sizer.corrected(result.tokens, "trimmed", "bound" if frame.rendered else "estimate"),
        untrimmed=whole.size.tokens if whole.size.method == "rendered" else result.untrimmed,
        cuts=tuple(result.cuts),
    )


def _needs_exact_size(fitted: Fitted) -> bool:
    in_doubt = fitted.budget.prompt < fitted.size.tokens < WORTH_RENDERING * fitted.budget.window
    return in_doubt and fitted.size.method != "rendered"
