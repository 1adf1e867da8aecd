"""The token counts that a client is shown. Clients compact on them, so they decide what happens next."""

import asyncio
from dataclasses import dataclass, replace

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Finished
from versus_proxy.guard.decisions import Fitted
from versus_proxy.settings import Policy

# VS Code starts a summary at about 80% of the budget.
NEARLY_FULL = 0.82
FEWEST_CHARACTERS_PER_TOKEN = 3.1
MOST_CHARACTERS_PER_TOKEN = 5.4
# Copilot Chat's request for a summary, in its two forms.
SUMMARY_CUES = ("Summarize the conversation history so far", "must be compacted now")


@dataclass(frozen=True, slots=True)
class Usage:
    """Turns Ollama's counts into those that the client is shown."""

    fitted: Fitted
    # For VS Code's Ollama extension: the tokens of the text that its estimator can see.
    visible: int | None = None
    summary: bool = False

    def shown(self, finished: Finished) -> Finished:
        if finished.prompt_tokens is None:
            return finished
        size = shown_prompt_tokens(self.fitted, finished.prompt_tokens)
        nearly_full = size >= NEARLY_FULL * self.fitted.budget.prompt
        if self.visible is None or (nearly_full and not self.summary):
            return replace(finished, prompt_tokens=size)
        # With no count of the reply, the extension calibrates on this figure and doesn't hand it to the host.
        return replace(finished, prompt_tokens=self.visible, reply_tokens=None)


def shown_prompt_tokens(fitted: Fitted, counted: int) -> int:
    """After a trim, the size that the client's own history has."""
    if fitted.action != "trim":
        return counted
    return max(counted, min(fitted.untrimmed, fitted.window.tokens))


async def usage_for(fitted: Fitted, policy: Policy) -> Usage:
    if policy.steady_vscode and _is_from_vscode(fitted.asked) and not fitted.observed:
        return await asyncio.to_thread(_vscode_usage, fitted)
    return Usage(fitted)


def _is_from_vscode(chat: Chat) -> bool:
    return "_capturingTokenCorrelationId" in chat.options


def _vscode_usage(fitted: Fitted) -> Usage:
    """The extension divides the characters that it can see by the count of a prompt that is mostly tool text."""
    texts = [message.get("content", "") if message.get("role") != "tool" else "" for message in fitted.asked.messages]
    characters = sum(map(len, texts)) + len(texts) - 1
    tokens = sum(map(fitted.sizer.costs.text, texts))
    visible = min(max(tokens, characters / MOST_CHARACTERS_PER_TOKEN), characters / FEWEST_CHARACTERS_PER_TOKEN)
    return Usage(fitted, max(1, round(visible)), summary=any(cue in texts[-1] for cue in SUMMARY_CUES))
