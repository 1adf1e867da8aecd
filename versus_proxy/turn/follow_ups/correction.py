"""The follow-up for a reply that is of no use: the same prompt again, with a correction at its end."""

from versus_proxy.chat import Message, marker, to_json, tool_name
from versus_proxy.chat.messages import REMINDER_TAG, as_reminder, escape_closing_tag, with_content
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.guard import Guard
from versus_proxy.turn.attempt import Attempt
from versus_proxy.turn.watch.shown import Shown
from versus_proxy.upstream.protocol import Upstream

# For templates that demand a reply between two messages of the user's.
NOTHING_SAID = "…"
# Up to this length, the text of the failed reply is quoted in the correction.
QUOTE_LIMIT = 400
MOST_FAULTS = 3
SHOWING_THE_FILE = (
    "Your earlier calls on it are repeated above, with the results of that time. Make your change, and keep the rest."
)
TOO_LARGE_TO_SHOW = "It is too large to show you. Read the part that you need, and edit that in place."


async def with_correction(guard: Guard[Upstream], attempt: Attempt, shown: Shown) -> Fitted | None:
    """None if the window has no room for it."""
    fitted = attempt.fitted
    unseen = _unseen_steps(attempt)
    if unseen:
        *earlier, last = unseen
        words = _words(attempt, shown, SHOWING_THE_FILE, quotes_text=len(shown.latest_text) <= QUOTE_LIMIT)
        messages = [*earlier, with_content(last, f"{last.get('content', '')}\n\n{marker(words)}")]
        # The reply must have room to write the file again.
        file_tokens = max(map(fitted.sizer.costs.message, unseen))
        shown_in_full = await with_room_for(guard, fitted, messages, max(fitted.budget.reserve, file_tokens))
        if shown_in_full and (shown_in_full.room >= file_tokens or not _overwrites(attempt)):
            return shown_in_full
    messages = correction(attempt, shown, TOO_LARGE_TO_SHOW if unseen else "")
    return guard.with_appended(fitted, messages) or await with_room_for(guard, fitted, messages, fitted.budget.reserve)


def correction(attempt: Attempt, shown: Shown, advice: str = "") -> list[Message]:
    """The messages to put at the end of the attempt's prompt."""
    said = shown.latest_text.strip()
    words = _words(attempt, shown, advice, quotes_text=_follows_as_a_result(attempt.fitted, said))
    return as_next_messages(attempt.fitted, words, said)


def _unseen_steps(attempt: Attempt) -> list[Message]:
    distinct = {to_json(fault.unseen): fault.unseen for fault in attempt.faults}
    return [message for messages in distinct.values() for message in messages]


def _words(attempt: Attempt, shown: Shown, advice: str, *, quotes_text: bool) -> str:
    said = shown.latest_text.strip()
    words = list(dict.fromkeys(fault.correction for fault in attempt.faults))[:MOST_FAULTS]
    if standing := [*shown.calls, *attempt.gate.good_calls]:
        names = ", ".join(dict.fromkeys(map(tool_name, standing)))
        words.append(f"Your other calls ({names}) stand and will be run; don't make them again.")
    if said:
        words.append("The user has seen your text; don't say it again.")
    if said and quotes_text:
        words.append(f"It was: {said}")
    return " ".join([*words, advice]).strip()


def as_next_messages(fitted: Fitted, words: str, said: str = "") -> list[Message]:
    last = fitted.chat.messages[-1]
    content = as_reminder(marker(escape_closing_tag(words, REMINDER_TAG)))
    if _follows_as_a_result(fitted, said):
        result: Message = {"role": "tool", "content": content}
        if "tool_call_id" in last:
            result["tool_call_id"] = last["tool_call_id"]
        if "tool_name" in last:
            result["tool_name"] = last["tool_name"]
        return [result]
    request: Message = {"role": "user", "content": content}
    if last.get("role") == "assistant":
        return [request]
    return [{"role": "assistant", "content": said or NOTHING_SAID}, request]


async def with_room_for(guard: Guard[Upstream], fitted: Fitted, messages: list[Message], room: int) -> Fitted | None:
    needed = sum(map(fitted.sizer.costs.message, messages)) + room
    if fitted.room < needed:
        fitted = await guard.with_more_room(fitted, needed)
    return guard.with_appended(fitted, messages)


def _follows_as_a_result(fitted: Fitted, said: str) -> bool:
    """After a user's message, Qwen 3.5 and Gemma 4 drop the thinking of earlier steps, and the cache with it."""
    return fitted.chat.messages[-1].get("role") == "tool" and len(said) <= QUOTE_LIMIT


def _overwrites(attempt: Attempt) -> bool:
    return any(fault.kind == "blind_overwrite" for fault in attempt.faults)
