"""Runs the trim on a chat that is over its budget, with this model's costs and margins."""

import asyncio
import math
from dataclasses import replace

from versus_proxy.chat import Chat, tool_name
from versus_proxy.chat.messages import IS_LOADED, loaded_note
from versus_proxy.guard.budget import Budget
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.sizing import Frame
from versus_proxy.settings import Policy
from versus_proxy.trim import Cut, Frames, Limits, trim

# A trimmed prompt that is still this many windows long isn't worth an exact count.
WORTH_RENDERING = 2
# Of the reply's reserve, the share that a learned margin may take before anything more is cut for it.
MARGIN_SHARE = 0.5
WORDS_CUT = "some of your earlier messages were shortened or left out"


async def trimmed(whole: Fitted, policy: Policy, abridged_to: int | None = None) -> Fitted:
    """The result is still over the budget if what can't be cut is. Abridged tools aim at a frame of `abridged_to`."""
    sizer = whole.sizer
    frame = await sizer.frame(whole.chat)
    frames = await _frames(whole, frame, abridged_to)
    fitted = await _within(whole, frame, frames, policy)
    if not fitted.cuts and _is_over(whole) and whole.size.tokens > sizer.margin("trimmed").add(fitted.untrimmed):
        # The template costs more here than its measured allowances; aim lower by as much.
        fitted = await _within(whole, frame, frames, policy, lower_by=whole.size.tokens - fitted.untrimmed)
        fitted = replace(fitted, size=await sizer.exact(fitted.chat))
    elif _needs_exact_size(fitted):
        fitted = replace(fitted, size=await sizer.exact(fitted.chat))
    return fitted if fitted.cuts else replace(fitted, untrimmed=whole.size.tokens)


async def _frames(whole: Fitted, frame: Frame, abridged_to: int | None) -> Frames:
    """Charge a deferred tool from the result that loaded it on, so that loading one moves no earlier cut."""
    loads = await asyncio.to_thread(_loads, whole.asked)
    most = max(frame.tokens, abridged_to) if abridged_to else math.inf
    if not loads:
        return Frames(frame.tokens, max(frame.tokens, abridged_to or 0))
    at_first = [tool for tool in whole.asked.tools if tool_name(tool) not in loads]
    first = tokens = int(min(most, (await whole.sizer.frame(whole.asked.with_fields(tools=at_first))).tokens))
    later = {}
    for tool in sorted(whole.asked.tools, key=lambda tool: loads.get(tool_name(tool), 0)):
        if position := loads.get(tool_name(tool)):
            tokens += frame.costs.tools([tool]) - frame.costs.allowance.tool_preamble
            later[position] = int(min(most, tokens))
    later[max(later)] = max(later[max(later)], frame.tokens)
    return Frames(frame.tokens, first, later)


def _loads(chat: Chat) -> dict[str, int]:
    """Find the position of the first result that says of each tool that it is loaded."""
    results = [(at, message) for at, message in enumerate(chat.messages) if message.get("role") == "tool"]
    notes = [(at, text) for at, result in reversed(results) if IS_LOADED in (text := result.get("content", ""))]
    offered = {loaded_note(name): name for name in map(tool_name, chat.tools)}
    return {
        offered[line]: at for at, text in notes for line in text.splitlines(keepends=True) if at and line in offered
    }


async def _within(whole: Fitted, frame: Frame, frames: Frames, policy: Policy, lower_by: int = 0) -> Fitted:
    """Cuts are placed with no regard to what was learned, so that every proxy makes the same. A margin only adds."""
    margin = whole.sizer.margin("trimmed")
    tighter = None
    if margin.ratio:
        tighter = Limits(
            budget=margin.remove(_most_with_margin(whole.budget)) - lower_by,
            ceiling=margin.remove(whole.budget.ceiling) - lower_by,
            is_firm=whole.budget.is_firm,
        )
    limits = Limits(whole.budget.prompt - lower_by, whole.budget.ceiling - lower_by, whole.budget.is_firm)
    result = await asyncio.to_thread(trim, whole.chat.messages, frame.costs, policy, frames, limits, tighter)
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
    return fitted.size.without_margin > fitted.budget.prompt or fitted.size.tokens > _most_with_margin(fitted.budget)


def _needs_exact_size(fitted: Fitted) -> bool:
    in_doubt = _is_over(fitted) and fitted.size.tokens < WORTH_RENDERING * fitted.budget.window
    return in_doubt and fitted.size.method != "rendered"
