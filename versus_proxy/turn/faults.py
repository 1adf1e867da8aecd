"""What can be wrong with a generation, in the words for the model and for the user."""

from dataclasses import dataclass

from versus_proxy.chat import Message
from versus_proxy.chat.events import Text, ToolCall
from versus_proxy.chat.repairs import FaultKind


@dataclass(frozen=True, slots=True)
class Fault:
    """What is wrong with one call, or with a generation as a whole."""

    kind: FaultKind
    # An offered tool's name, or empty.
    tool: str = ""
    # For the model alone, since it may quote the reply.
    detail: str = ""
    # A call rule's own words.
    reason: str = ""
    # The steps that read or edited a file which the model can no longer see.
    unseen: tuple[Message, ...] = ()
    # The thinking that we stopped, on which the model is to act.
    thought: str = ""
    # What Ollama alone would have delivered, and we do if nothing better comes. None if that must be withheld.
    fallback: Text | ToolCall | None = None

    @property
    def correction(self) -> str:
        return f"{self._filled(_CORRECTIONS[self.kind])} {self.detail}".strip()

    @property
    def notice(self) -> str:
        problem = self._filled(_PROBLEMS[self.kind])
        if self.fallback:
            return f"{problem}. The client got the rest of the reply as Ollama alone would have sent it"
        return problem + self._filled(_CONSEQUENCES.get(self.kind, _NOT_RUN))

    @property
    def has_correction(self) -> bool:
        return self.kind in _CORRECTIONS

    def _filled(self, words: str) -> str:
        call = f"call to {self.tool}" if self.tool else "tool call"
        return words.format(call=call, reason=self.reason.rstrip("."))


# The fallback of a reply that the client has in full already.
NOTHING_MORE = Text("")

_CORRECTIONS: dict[FaultKind, str] = {
    "empty_reply": "Your last reply had no answer and no tool call. Give one of them now.",
    "unreadable_call": "Your {call} could not be read, so it was not run. Write it again, whole and well formed.",
    "unclear_call": "Your reply ended in text like a {call}, which was not run. If you meant it, make that call now.",
    "announced_call": "You announced a step and stopped. If it needs a tool call, make that call now.",
    "unknown_tool": "You called a tool that is not on offer, so nothing was run.",
    "missing_argument": "Your {call} was not run, because an argument is missing. Make it again with all of them.",
    "wrong_argument": "Your {call} was not run, because its arguments don't fit. Make it again with that put right.",
    "no_call": "This reply must be a tool call.",
    "unwanted_call": "Your {call} was not run, because it is not allowed in this reply.",
    "blocked_call": "Your {call} was not run, because a rule of the user's forbids it: {reason}.",
    "copied_call": "Your {call} was not run, because it holds one of these notes in place of real text.",
    "blind_overwrite": "Your {call} was not run, because it replaces a whole file whose text you can no longer see.",
    "blind_edit": "Your {call} was not run, because its old text is not in the file as you last saw it.",
    "loop": "You were repeating yourself, and were stopped. Don't go over it again: take the next step now.",
    "wall": "Your last reply was cut off. If you had begun a tool call, it was not run: make it now.",
}
_PROBLEMS: dict[FaultKind, str] = {
    "empty_reply": "the model gave no answer and no tool call",
    "unreadable_call": "the model's {call} could not be read",
    "unknown_tool": "the model called a tool that is not on offer",
    "missing_argument": "the model's {call} lacked a required argument",
    "wrong_argument": "the model's {call} had arguments that don't fit the tool",
    "no_call": "the request demands a tool call, and the model made none",
    "unwanted_call": "the model made a {call} that the request's tool_choice forbids",
    "blocked_call": "the model's {call} was stopped by a rule in call_rules",
    "copied_call": "the model's {call} held a copy of one of the proxy's notes",
    "blind_overwrite": "the model's {call} would have replaced a file that is too large to show it",
    "blind_edit": "the model's {call} had old text that it was never shown",
    "cut_call": "the reply reached the client's own limit on its length in the middle of a {call}",
    "loop": "the model kept repeating itself",
    "long_thought": "the model's thinking was stopped, and it could not be made to act on it",
}
_ADVICE = ". Try again, or check it with versus-proxy probe"
_NOT_RUN = f", so it was not run{_ADVICE}"
_CONSEQUENCES: dict[FaultKind, str] = {
    "empty_reply": _ADVICE,
    "no_call": _ADVICE,
    "long_thought": _ADVICE,
    "blocked_call": ", and was not run: {reason}",
    "blind_overwrite": ", so it was not run. Ask for small edits, or raise --context-length",
    "cut_call": ", which was not run. Raise that limit (max_tokens or num_predict), or ask for smaller steps",
    "loop": f", so it was stopped{_ADVICE}. If the repetition was meant, set stop_loops = false",
}
