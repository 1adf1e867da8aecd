"""What to make of it when Ollama rejects a prompt that we thought fitted."""

from dataclasses import replace

from versus_proxy.guard import refusal
from versus_proxy.guard.decisions import Refusal, Rejection
from versus_proxy.guard.sizing.size import Margin, PromptSize
from versus_proxy.guard.sizing.sizer import PromptSizer
from versus_proxy.upstream.window import Window

# How far past the window to assume a prompt was, when Ollama rejected it without a figure.
ASSUMED_OVERFLOW = 1.1


async def warier_sizer(rejection: Rejection, window: Window) -> PromptSizer:
    """A sizer whose margin is large enough to have foreseen the rejection."""
    sent = rejection.fitted
    exact = await sent.sizer.exact(sent.chat)
    actual = _size_of_rejected(rejection, exact, window)
    lowest = min(exact.without_margin, sent.size.without_margin) if sent.cuts else exact.without_margin
    return sent.sizer.with_margin(Margin(max(0, actual / max(1, lowest) - 1), is_confirmed=True))


def as_refusal(rejection: Rejection) -> Refusal:
    """Ollama's own error, in the words that clients understand."""
    sent = rejection.fitted
    tokens = _size_of_rejected(rejection, sent.size, sent.window)
    return Refusal(
        error=refusal.too_long(sent.chat, tokens, sent.budget.prompt, sent.parts(tokens), sent.window, sent.budget),
        chat=sent.chat,
        asked=sent.asked,
        size=replace(sent.size, tokens=tokens, label="estimate"),
        untrimmed=sent.untrimmed,
        cuts=sent.cuts,
        window=sent.window,
        budget=sent.budget,
        sizer=sent.sizer,
    )


def _size_of_rejected(rejection: Rejection, ours: PromptSize, window: Window) -> int:
    size = rejection.error.tokens or ours.tokens
    return size if size >= window.tokens else int(window.tokens * ASSUMED_OVERFLOW)
