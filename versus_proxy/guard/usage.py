"""The token counts that a client is shown. Clients compact on them, so they decide what happens next."""

from dataclasses import dataclass

from versus_proxy.chat import Chat, Json
from versus_proxy.guard.fit import Decision
from versus_proxy.guard.scale import Scale

# VS Code starts a summary at about 80% of the budget.
NEARLY_FULL = 0.82
CHARACTERS_PER_TOKEN = (3.1, 5.4)
# Copilot Chat's request for a summary, in its two forms.
SUMMARY_CUES = ("Summarize the conversation history so far", "must be compacted now")


@dataclass(frozen=True, slots=True)
class Usage:
    decision: Decision
    # For VS Code's Ollama extension: the tokens of the text that its estimator can see.
    visible: int | None = None
    summary: bool = False

    def prompt_tokens(self, counted: int) -> int:
        """After a trim, the size that the client's own history has."""
        decision = self.decision
        return max(counted, min(decision.untrimmed, decision.window.tokens)) if decision.action == "trim" else counted

    def shown(self, done: Json) -> Json:
        if "prompt_eval_count" not in done:
            return done
        size = self.prompt_tokens(done["prompt_eval_count"])
        if self.visible is None or (size >= NEARLY_FULL * self.decision.budget.prompt and not self.summary):
            return done | {"prompt_eval_count": size}
        # With no eval_count, the extension calibrates on this figure and doesn't hand it to the host.
        return {key: value for key, value in done.items() if key != "eval_count"} | {"prompt_eval_count": self.visible}


def is_from_vscode(chat: Chat) -> bool:
    return "_capturingTokenCorrelationId" in chat.options


def vscode_usage(chat: Chat, decision: Decision, scale: Scale) -> Usage:
    """The extension divides the characters that it can see by the count of a prompt that is mostly tool text."""
    texts = [message.get("content", "") if message.get("role") != "tool" else "" for message in chat.messages]
    characters = sum(map(len, texts)) + len(texts) - 1
    fewest, most = CHARACTERS_PER_TOKEN
    visible = min(max(sum(map(scale.text, texts)), characters / most), characters / fewest)
    return Usage(decision, max(1, round(visible)), summary=any(cue in texts[-1] for cue in SUMMARY_CUES))
