"""Builds the prompt with which the model is asked again. Each starts like the one before, so the cache holds."""

from versus_proxy.chat import Message, marker, to_json, tool_name
from versus_proxy.chat.messages import NOTHING_SAID, REMINDER_TAG, as_reminder, escape_closing_tag, with_content
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.guard import Guard
from versus_proxy.turn.outcome import Outcomes
from versus_proxy.turn.runaways import LEAST_TO_ACT
from versus_proxy.upstream.model import Model, is_harmony
from versus_proxy.upstream.protocol import Upstream

# Up to this length, the text of the failed reply is quoted in the correction.
QUOTE_LIMIT = 400
MOST_FAULTS = 3
SHOWING_THE_FILE = (
    "Your earlier calls on it are repeated above, with the results of that time. Make your change, and keep the rest."
)
TOO_LARGE_TO_SHOW = "It is too large to show you. Read the part that you need, and edit that in place."

# After the wall, the second try asks for this many times the room, and for at least this share of the window.
ROOM_GROWTH = 2
WINDOW_SHARE = 0.5
# With less gain than this, the same reply would most likely be cut off again.
LEAST_GAIN = 1.1

# Ollama's renderers that write a last message's thought and close it, and whose parsers then expect the answer.
CLOSING_RENDERERS = ("qwen3.5", "qwen3.8", "ornith", "qwen3-vl")
ACT_NOW = "There is no room to think further. Give your answer or make your tool call now."
QUOTED_OF_A_THOUGHT = 1200


async def with_correction(guard: Guard[Upstream], outcomes: Outcomes) -> Fitted | None:
    """Tell the model what was wrong, and show it a file that it can no longer see. None if there is no room."""
    last = outcomes[-1]
    fitted = last.fitted
    distinct = {to_json(fault.unseen): fault.unseen for fault in last.faults}
    unseen = [message for messages in distinct.values() for message in messages]
    if unseen:
        *steps, result = unseen
        words = _words(outcomes, SHOWING_THE_FILE, quotes_text=len(last.written.text) <= QUOTE_LIMIT)
        messages = [*steps, with_content(result, f"{result.get('content', '')}\n\n{marker(words)}")]
        # The reply must have room to write the file again.
        file_tokens = max(map(fitted.sizer.costs.message, unseen))
        showing = await _with_room_for(guard, fitted, messages, max(fitted.budget.reserve, file_tokens))
        overwrites = any(fault.kind == "blind_overwrite" for fault in last.faults)
        if showing and (showing.room >= file_tokens or not overwrites):
            return showing
    messages = _correction(outcomes, TOO_LARGE_TO_SHOW if unseen else "")
    return fitted.followed_by(messages) or await _with_room_for(guard, fitted, messages, fitted.budget.reserve)


async def with_more_room(guard: Guard[Upstream], outcomes: Outcomes) -> Fitted | None:
    """Cut more of the history, for a reply that met the end of the window. None if no more room can be had."""
    last = outcomes[-1]
    fitted = last.fitted
    wanted = max(ROOM_GROWTH * fitted.room, int(WINDOW_SHARE * fitted.budget.window))
    wanted = min(wanted, fitted.budget.reply_limit or wanted)
    # What the model has thought need not be thought again.
    thought = [] if outcomes.spoke else _closed_thought(fitted, outcomes.longest_thought)
    needed = sum(map(fitted.sizer.costs.message, thought))
    roomier = await guard.with_more_room(fitted, wanted + needed)
    if roomier.room < LEAST_GAIN * fitted.room:
        return None
    again: Fitted | None = roomier
    if outcomes.spoke:
        # The client has that text, so only a call may follow it.
        again = roomier.followed_by(_correction(outcomes))
    elif thought and roomier.room - needed >= LEAST_GAIN * (fitted.room - last.thought_tokens):
        again = roomier.followed_by(thought) or roomier
    # The reply is capped by this figure, and a mere bound would leave some of the room unused.
    return await again.counted_exactly() if again else None


async def with_thought_ended(guard: Guard[Upstream], outcomes: Outcomes) -> Fitted:
    """Have the model act on a thought that we stopped: first by closing that, and else with thinking off."""
    fitted, thought = next((one.fitted, one.fault.thought) for one in outcomes if one.fault and one.fault.thought)
    acting = None
    if outcomes.stopped_thoughts == 1 and (closed := _closed_thought(fitted, thought)):
        acting = fitted.followed_by(closed) or await _with_room_for(guard, fitted, closed, LEAST_TO_ACT)
    if not acting:
        words = f"Your thinking ended with: {thought[-QUOTED_OF_A_THOUGHT:].strip()}\n{ACT_NOW}"
        # gpt-oss can only be told to think little.
        think = "low" if is_harmony(fitted.model) else False
        acting = (fitted.followed_by(_as_next_messages(fitted, words)) or fitted).with_thinking(think)
    last = outcomes[-1]
    # The client's limit is on the thought and the answer together.
    if limit := last.fitted.budget.reply_limit:
        return acting.with_reply_limit(max(limit - last.reply_tokens, min(limit // 2, LEAST_TO_ACT)))
    return acting


def _correction(outcomes: Outcomes, advice: str = "") -> list[Message]:
    fitted, said = outcomes[-1].fitted, outcomes[-1].written.text.strip()
    return _as_next_messages(fitted, _words(outcomes, advice, quotes_text=_follows_as_a_result(fitted, said)), said)


def _words(outcomes: Outcomes, advice: str, *, quotes_text: bool) -> str:
    last = outcomes[-1]
    said = last.written.text.strip()
    words = list(dict.fromkeys(fault.correction for fault in last.faults))[:MOST_FAULTS]
    if standing := [*outcomes.sent_calls, *last.written.good_calls]:
        names = ", ".join(dict.fromkeys(map(tool_name, standing)))
        words.append(f"Your other calls ({names}) stand and will be run; don't make them again.")
    if said:
        words.append("The user has seen your text; don't say it again.")
    if said and quotes_text:
        words.append(f"It was: {said}")
    return " ".join([*words, advice]).strip()


def _as_next_messages(fitted: Fitted, words: str, said: str = "") -> list[Message]:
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


async def _with_room_for(guard: Guard[Upstream], fitted: Fitted, messages: list[Message], room: int) -> Fitted | None:
    needed = sum(map(fitted.sizer.costs.message, messages)) + room
    if fitted.room < needed:
        fitted = await guard.with_more_room(fitted, needed)
    return fitted.followed_by(messages)


def _follows_as_a_result(fitted: Fitted, said: str) -> bool:
    """After a user's message, Qwen 3.5 and Gemma 4 drop the thinking of earlier steps, and the cache with it."""
    return fitted.chat.messages[-1].get("role") == "tool" and len(said) <= QUOTE_LIMIT


def _closed_thought(fitted: Fitted, thought: str) -> list[Message]:
    """What to put after a prompt so that it goes on with this thought and its end. Empty if there is no way."""
    model = fitted.model
    # Ollama applies a format when it sees a thought end, so never after one that is closed already.
    if fitted.request.chat.structured or not thought.strip():
        return []
    if is_harmony(model):
        # Text would open the channel for answers, in which no call can be made.
        return [{"role": "assistant", "thinking": thought}, {"role": "developer", "content": marker(ACT_NOW)}]
    if _closes_a_last_thought(model):
        # Without any content, the parser takes all that follows for more thinking.
        return [{"role": "assistant", "thinking": thought, "content": "\n"}]
    return []


def _closes_a_last_thought(model: Model) -> bool:
    if model.speaks_openai:
        return "reasoning_content" in model.template
    built_in = model.renderer or model.parser
    # Gemma 4's renderer then opens a new turn, in which the model may think again.
    if built_in.startswith("gemma4"):
        return model.features.writes_lone_thoughts
    return built_in.startswith(CLOSING_RENDERERS) if built_in else ".Thinking" in model.template
