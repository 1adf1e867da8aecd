"""Runs the trim on a chat that is over its budget, with this model's costs and margins."""

import asyncio
from dataclasses import replace

from versus_proxy.chat import Chat
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.sizing.size import Margin
from versus_proxy.guard.sizing.sizer import Frame
from versus_proxy.guard.window import Budget
from versus_proxy.settings import Policy
from versus_proxy.trim import Cut, Limits, trim

# A trimmed prompt that is still this many windows long isn't worth an exact count.
WORTH_RENDERING = 2
# Of the reply's reserve, the share that a learned margin may take before anything more is cut for it.
MARGIN_SHARE = 0.5
WORDS_CUT = "some of your earlier messages were shortened or left out"


async def trimmed(whole: Fitted, policy: Policy) -> Fitted:
    """The result is still over the budget if what can't be cut is."""
    sizer = whole.sizer
    frame = await sizer.frame(whole.chat)
    fitted = await _within(whole, frame, policy)
    if not fitted.cuts and _is_over(whole) and whole.size.tokens > sizer.margin("trimmed").add(fitted.untrimmed):
        # The template costs more here than its measured allowances; aim lower by as much.
        fitted = await _within(whole, frame, policy, lower_by=whole.size.tokens - fitted.untrimmed)
        fitted = replace(fitted, size=await sizer.exact(fitted.chat))
    elif _needs_exact_size(fitted):
        fitted = replace(fitted, size=await sizer.exact(fitted.chat))
    return fitted if fitted.cuts else replace(fitted, untrimmed=whole.size.tokens)


async def _within(whole: Fitted, frame: Frame, policy: Policy, lower_by: int = 0) -> Fitted:
    """Cuts are placed with no regard to what was learned, so that every proxy makes the same. A margin only adds."""
    margin = whole.sizer.margin("trimmed")
    tighter = None
    if margin != Margin():
        tighter = Limits(
            budget=margin.remove(_most_with_margin(whole.budget)) - lower_by,
            ceiling=margin.remove(whole.budget.ceiling) - lower_by,
        )
    result = await asyncio.to_thread(
        trim,
        whole.chat.messages,
        frame.costs,
        policy,
        frame=frame.tokens,
        budget=whole.budget.prompt - lower_by,
        ceiling=whole.budget.ceiling - lower_by,
        tighter=tighter,
    )
    if not result.cuts:
        return replace(whole, untrimmed=result.untrimmed)
    return replace(
        whole,
        chat=whole.chat.with_fields(messages=result.messages),
        size=whole.sizer.corrected(result.tokens, "trimmed", "bound" if frame.rendered else "estimate"),
        untrimmed=whole.size.tokens if whole.size.method == "rendered" else result.untrimmed,
        cuts=tuple(result.cuts),
        settled=result.settled,
        notices=whole.notices + _notices(whole.chat, result.cuts, whole.budget),
    )


def _notices(chat: Chat, cuts: list[Cut], budget: Budget) -> tuple[str, ...]:
    """The user is told once: a notice comes back in the later histories, as part of a reply."""
    if not any(cut.instruction for cut in cuts):
        return ()
    replies = (message.get("content", "") for message in chat.messages if message.get("role") == "assistant")
    if any(WORDS_CUT in reply for reply in replies):
        return ()
    way_out = "Repeat what still matters, or start a new chat"
    return (f"{WORDS_CUT}, to fit the model's window of {budget.window:,} tokens. {way_out}",)


def _most_with_margin(budget: Budget) -> int:
    return min(budget.ceiling, budget.prompt + int(budget.reserve * MARGIN_SHARE))


def _is_over(fitted: Fitted) -> bool:
    return fitted.size.uncorrected > fitted.budget.prompt or fitted.size.tokens > _most_with_margin(fitted.budget)


def _needs_exact_size(fitted: Fitted) -> bool:
    in_doubt = _is_over(fitted) and fitted.size.tokens < WORTH_RENDERING * fitted.budget.window
    return in_doubt and fitted.size.method != "rendered"
