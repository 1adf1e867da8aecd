"""The token counts that a client is shown. Clients compact on them, so they decide what happens next."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Finished
from versus_proxy.guard.decisions import Fitted
from versus_proxy.settings import Policy
from versus_proxy.turn.attempt import Attempt

FEWEST_CHARACTERS_PER_TOKEN = 3.1
MOST_CHARACTERS_PER_TOKEN = 5.4


async def shown_end(attempts: Sequence[Attempt], policy: Policy) -> Finished:
    """One end for all of a turn's generations: the prompt without our corrections, and all that was generated."""
    ran = [attempt for attempt in attempts if not attempt.too_long]
    fitted = ran[0].fitted
    end = ran[0].finished or Finished(None, fitted.size.tokens, ran[0].reply_tokens)
    if len(ran) > 1:
        chunk = ran[-1].finished.chunk if ran[-1].finished else {}
        end = replace(end, reply_tokens=sum(attempt.reply_tokens for attempt in ran), chunk=chunk)
    if end.prompt_tokens is None:
        return end
    if policy.steady_vscode and _is_from_vscode(fitted.asked) and not fitted.observed:
        # With no count of the reply, the extension calibrates on this figure and doesn't hand it to the host.
        visible = await asyncio.to_thread(_visible_to_vscode, fitted)
        return replace(end, prompt_tokens=visible, reply_tokens=None, cached_tokens=None)
    return replace(end, prompt_tokens=shown_prompt_tokens(fitted, end.prompt_tokens))


def shown_prompt_tokens(fitted: Fitted, counted: int) -> int:
    """After a trim, the size that the client's own history has, up to the window that the client believes in."""
    if fitted.action != "trim":
        return counted
    return max(counted, min(fitted.untrimmed, fitted.client_window or fitted.window.tokens))


def _is_from_vscode(chat: Chat) -> bool:
    return "_capturingTokenCorrelationId" in chat.options


def _visible_to_vscode(fitted: Fitted) -> int:
    """The extension divides the characters that it can see by the count of a prompt that is mostly tool text."""
    texts = [message.get("content", "") if message.get("role") != "tool" else "" for message in fitted.asked.messages]
    characters = sum(map(len, texts)) + len(texts) - 1
    tokens = sum(map(fitted.sizer.costs.text, texts))
    visible = min(max(tokens, characters / MOST_CHARACTERS_PER_TOKEN), characters / FEWEST_CHARACTERS_PER_TOKEN)
    return max(1, round(visible))
