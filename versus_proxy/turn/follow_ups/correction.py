"""The follow-up for a reply that is of no use: the same prompt again, with a correction at its end."""

from versus_proxy.chat import Message, marker, tool_name
from versus_proxy.chat.messages import as_reminder
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.guard import Guard
from versus_proxy.guard.upstream import Upstream
from versus_proxy.turn.faults import Fault
from versus_proxy.turn.watch.shown import Shown

# For templates that demand a reply between two messages of the user's.
NOTHING_SAID = "…"
# Up to this length, the text of the failed reply is quoted in the correction.
QUOTE_LIMIT = 400


async def with_correction(guard: Guard[Upstream], fitted: Fitted, fault: Fault, shown: Shown) -> Fitted | None:
    """None if the window has no room for it."""
    messages = correction(fitted.chat.messages[-1], fault, shown)
    if corrected := guard.with_appended(fitted, messages):
        return corrected
    needed = sum(map(fitted.sizer.costs.message, messages)) + fitted.budget.reserve
    return guard.with_appended(await guard.with_more_room(fitted, needed), messages)


def correction(last: Message, fault: Fault, shown: Shown) -> list[Message]:
    """The messages to put after `last`."""
    said = shown.latest_text.strip()
    words = [fault.correction]
    if shown.calls:
        names = ", ".join(dict.fromkeys(map(tool_name, shown.calls)))
        words.append(f"Your calls before that ({names}) stand and will be run; don't make them again.")
    if said:
        words.append("The user has seen your text; don't say it again.")

    if last.get("role") == "tool" and len(said) <= QUOTE_LIMIT:
        # After a user's message, Qwen 3.5 and Gemma 4 drop the thinking of earlier steps, and the cache with it.
        if said:
            words.append(f"It was: {said}")
        result: Message = {"role": "tool", "content": _wrapped(words)}
        if "tool_call_id" in last:
            result["tool_call_id"] = last["tool_call_id"]
        if "tool_name" in last:
            result["tool_name"] = last["tool_name"]
        return [result]
    request: Message = {"role": "user", "content": _wrapped(words)}
    if last.get("role") == "assistant":
        return [request]
    return [{"role": "assistant", "content": said or NOTHING_SAID}, request]


def _wrapped(words: list[str]) -> str:
    return as_reminder(marker(" ".join(words)))
