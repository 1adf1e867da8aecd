"""What can be wrong with a generation, in the words for the model and for the user."""

from dataclasses import dataclass

from versus_proxy.chat.repairs import FaultKind


@dataclass(frozen=True, slots=True)
class Fault:
    """Why a generation is of no use."""

    kind: FaultKind
    # An offered tool's name, or empty.
    tool: str = ""
    # For the model alone, since it may quote the reply.
    detail: str = ""
    # A call rule's own words.
    reason: str = ""

    @property
    def correction(self) -> str:
        return f"{self._filled(_CORRECTIONS[self.kind])} {self.detail}".strip()

    @property
    def notice(self) -> str:
        return self._filled(_NOTICES[self.kind])

    @property
    def has_correction(self) -> bool:
        return self.kind in _CORRECTIONS

    def _filled(self, words: str) -> str:
        call = f"call to {self.tool}" if self.tool else "tool call"
        return words.format(call=call, reason=self.reason.rstrip("."))


_CORRECTIONS: dict[FaultKind, str] = {
    "empty_reply": "Your last reply had no answer and no tool call. Give one of them now.",
    "unreadable_call": "Your {call} could not be read, so it was not run. Write it again, whole and well formed.",
    "unknown_tool": "You called a tool that is not on offer, so nothing was run.",
    "missing_argument": "Your {call} was not run, because an argument is missing. Make it again with all of them.",
    "wrong_argument": "Your {call} was not run, because its arguments don't fit. Make it again with that put right.",
    "no_call": "This reply must be a tool call.",
    "unwanted_call": "Your {call} was not run, because it is not allowed in this reply.",
    "blocked_call": "Your {call} was not run, because a rule of the user's forbids it: {reason}.",
    "loop": "You were repeating yourself, and were stopped. Don't go over it again: take the next step now.",
    "wall": "Your last reply was cut off, and a tool call that you had begun was not run. Go on from there.",
}
_ADVICE = "Try again, or check it with versus-proxy probe"
_NOTICES: dict[FaultKind, str] = {
    "empty_reply": f"the model gave no answer and no tool call. {_ADVICE}",
    "unreadable_call": f"the model's {{call}} could not be read, so it was not run. {_ADVICE}",
    "unknown_tool": f"the model called a tool that is not on offer, so that call was not run. {_ADVICE}",
    "missing_argument": f"the model's {{call}} lacked a required argument, so it was not run. {_ADVICE}",
    "wrong_argument": f"the model's {{call}} had arguments that don't fit the tool, so it was not run. {_ADVICE}",
    "no_call": f"the request demands a tool call, and the model made none. {_ADVICE}",
    "unwanted_call": f"the model made a {{call}} that the request's tool_choice forbids, so it was not run. {_ADVICE}",
    "blocked_call": "the model's {call} was stopped by a rule in call_rules, and was not run: {reason}",
    "repeated_call": (
        "the model keeps making the same {call} and getting the same result, so it was stopped. "
        "Tell it what to do instead, or to go on"
    ),
    "cut_call": (
        "the reply reached the client's own limit on its length in the middle of a {call}, which was not run. "
        "Raise that limit (max_tokens or num_predict), or ask for smaller steps"
    ),
    "loop": f"the model kept repeating itself, so it was stopped. {_ADVICE}",
}
