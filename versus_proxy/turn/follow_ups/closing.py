"""The follow-up for a thought that we stopped: have the model act on what it has thought so far."""

from collections.abc import Sequence
from dataclasses import replace

from versus_proxy.chat import Message, marker
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.guard import Guard
from versus_proxy.turn.attempt import Attempt
from versus_proxy.turn.follow_ups.correction import as_next_messages, with_room_for
from versus_proxy.turn.watch.thought import LEAST_TO_ACT
from versus_proxy.upstream.model import Model, is_harmony
from versus_proxy.upstream.protocol import Upstream

# Ollama's renderers that write a last message's thought and close it, and whose parsers then expect the answer.
CLOSING_RENDERERS = ("qwen3.5", "qwen3.8", "ornith", "qwen3-vl")
ACT_NOW = "There is no room to think further. Give your answer or make your tool call now."
QUOTED_CHARACTERS = 1200


async def with_thought_ended(guard: Guard[Upstream], attempts: Sequence[Attempt]) -> Fitted:
    """The first time it is closed, if it can be. Otherwise thinking is turned off."""
    stopped = [
        (attempt.fitted, attempt.fault.thought) for attempt in attempts if attempt.fault and attempt.fault.thought
    ]
    fitted, thought = stopped[0]
    acting = None
    if len(stopped) == 1 and (closing := closed_thought(fitted, thought)):
        acting = guard.with_appended(fitted, closing) or await with_room_for(guard, fitted, closing, LEAST_TO_ACT)
    return _with_rest_of_the_limit(acting or _without_thinking(guard, fitted, thought), attempts[-1])


def closed_thought(fitted: Fitted, thought: str) -> list[Message]:
    """What to put after a prompt so that it goes on with this thought and its end. Empty if there is no way."""
    model = fitted.model
    # Ollama applies a format when it sees a thought end, so never after one that is closed already.
    if fitted.asked.structured or not thought.strip():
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
    # It then opens a new turn, in which the model may think again.
    if built_in.startswith("gemma4"):
        return model.features.writes_lone_thoughts
    return built_in.startswith(CLOSING_RENDERERS) if built_in else ".Thinking" in model.template


def _without_thinking(guard: Guard[Upstream], fitted: Fitted, thought: str) -> Fitted:
    words = f"Your thinking ended with: {thought[-QUOTED_CHARACTERS:].strip()}\n{ACT_NOW}"
    fitted = guard.with_appended(fitted, as_next_messages(fitted, words)) or fitted
    # gpt-oss can only be told to think little.
    return replace(fitted, chat=fitted.chat.with_fields(think="low" if is_harmony(fitted.model) else False))


def _with_rest_of_the_limit(acting: Fitted, attempt: Attempt) -> Fitted:
    """The client's limit is on the thought and the answer together."""
    limit = attempt.fitted.budget.reply_limit
    if not limit:
        return acting
    left = max(limit - attempt.reply_tokens, min(limit // 2, LEAST_TO_ACT))
    return replace(
        acting, chat=acting.chat.with_options(num_predict=left), budget=replace(acting.budget, reply_limit=left)
    )
