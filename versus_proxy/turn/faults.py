"""What can be wrong with a generation, and the one table that says what is done about each kind.

To add a kind: name it in `FaultKind`, give it a row in `REMEDIES`, and list it in docs/replies.md. For one call,
add its check to the `or` chain in `CallJudge.judge`, where the first fault wins and `original` is filled in. For a
whole reply, return it from `Attempt._diagnose`.
"""

from dataclasses import dataclass
from typing import Literal

from versus_proxy.chat import Message
from versus_proxy.chat.events import Text, ToolCall

FaultKind = Literal[
    "empty_reply",
    "unreadable_call",
    "unclear_call",
    "announced_call",
    "unknown_tool",
    "missing_argument",
    "wrong_argument",
    "no_call",
    "unwanted_call",
    "blocked_call",
    "copied_call",
    "blind_overwrite",
    "blind_edit",
    "cut_call",
    "long_thought",
    "loop",
    "wall",
]
Ending = Literal["done", "wall", "loop", "botched", "blocked"]
Retry = Literal["correction", "more room", "end the thought", "refit"]

# The most retries in one turn, whatever their kinds. Those that end a thought are counted apart.
MOST_RETRIES = 2

_TRY_AGAIN = ". Try again, or check it with versus-proxy probe"
_NOT_RUN = f", so it was not run{_TRY_AGAIN}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Remedy:
    """What a turn does about one kind of fault. Its texts may hold {call} and {reason}."""

    # How often, and how, the model is asked again. Of a generation's faults, only the one that decides counts.
    retries: int = 2
    retry: Retry = "correction"
    # False if a second try is pointless once the client has a call to run.
    retries_after_calls: bool = True
    # What the client gets if the fault stays.
    #   original: the first try as the server sent it, with none of our mends; or a notice if that had nothing of use
    #   notice: a notice, and never the call
    #   both: the original, and a notice
    #   first reply: the reply as it was. The model was only asked whether it meant a call
    if_it_stays: Literal["original", "notice", "both", "first reply"] = "original"
    ending: Ending = "botched"
    # The reply's finish reason is then "length".
    is_cut_off: bool = False
    # It is also acted on with `repair = false` and under `observe`.
    without_repair: bool = False
    # For the model.
    correction: str = ""
    # For the user's notice: what went wrong, and what follows from it.
    problem: str = ""
    advice: str = _NOT_RUN
    # For the status page and `explain`.
    summary: str


REMEDIES: dict[FaultKind, Remedy] = {
    "empty_reply": Remedy(
        retries=1,
        correction="Your last reply had no answer and no tool call. Give one of them now.",
        problem="the model gave no answer and no tool call",
        summary="A reply was empty",
    ),
    "unreadable_call": Remedy(
        correction="Your {call} could not be read, so it was not run. Write it again, whole and well formed.",
        problem="the model's {call} could not be read",
        summary="A call could not be read",
    ),
    "unclear_call": Remedy(
        retries=1,
        retries_after_calls=False,
        if_it_stays="first reply",
        correction="Your reply ended in text like a {call}, which was not run. If you meant it, make that call now.",
        summary="The model was asked whether it meant some text as a call",
    ),
    "announced_call": Remedy(
        retries=1,
        if_it_stays="first reply",
        correction="You announced a step and stopped. If it needs a tool call, make that call now.",
        summary="The model announced a step and stopped",
    ),
    "unknown_tool": Remedy(
        correction="You called a tool that is not on offer, so nothing was run.",
        problem="the model called a tool that is not on offer",
        summary="The model called a tool that doesn't exist",
    ),
    "missing_argument": Remedy(
        correction="Your {call} was not run, because an argument is missing. Make it again with all of them.",
        problem="the model's {call} lacked a required argument",
        summary="A call lacked a required argument",
    ),
    "wrong_argument": Remedy(
        correction="Your {call} was not run, because its arguments don't fit. Make it again with that put right.",
        problem="the model's {call} had arguments that don't fit the tool",
        summary="A call had a wrong argument",
    ),
    "no_call": Remedy(
        correction="This reply must be a tool call.",
        problem="the request demands a tool call, and the model made none",
        advice=_TRY_AGAIN,
        summary="The model made no call where one was required",
    ),
    "unwanted_call": Remedy(
        if_it_stays="notice",
        correction="Your {call} was not run, because it is not allowed in this reply.",
        problem="the model made a {call} that the request's tool_choice forbids",
        summary="The model made a call that the client had ruled out",
    ),
    "blocked_call": Remedy(
        if_it_stays="notice",
        ending="blocked",
        without_repair=True,
        correction="Your {call} was not run, because a rule of the user's forbids it: {reason}.",
        problem="the model's {call} was stopped by a rule in call_rules",
        advice=", and was not run: {reason}",
        summary="A call was stopped by a rule in call_rules",
    ),
    "copied_call": Remedy(
        if_it_stays="notice",
        correction="Your {call} was not run, because it holds one of these notes in place of real text.",
        problem="the model's {call} held a copy of one of the proxy's notes",
        summary="A call held a copy of the proxy's notes",
    ),
    "blind_overwrite": Remedy(
        if_it_stays="notice",
        correction="Your {call} was not run, because it replaces a whole file whose text you can no longer see.",
        problem="the model's {call} would have replaced a file that is too large to show it",
        advice=", so it was not run. Ask for small edits, or raise --context-length",
        summary="The model was about to replace a file that it could no longer see",
    ),
    "blind_edit": Remedy(
        correction="Your {call} was not run, because its old text is not in the file as you last saw it.",
        problem="the model's {call} had old text that it was never shown",
        summary="The model edited from memory a file that it could no longer see",
    ),
    "cut_call": Remedy(
        retries=0,
        is_cut_off=True,
        problem="the reply reached the client's own limit on its length in the middle of a {call}",
        advice=", which was not run. Raise that limit (max_tokens or num_predict), or ask for smaller steps",
        summary="A call was cut off",
    ),
    # Once by closing the thought, and once by turning thinking off.
    "long_thought": Remedy(
        retries=2,
        retry="end the thought",
        is_cut_off=True,
        without_repair=True,
        problem="the model's thinking was stopped, and it could not be made to act on it",
        advice=_TRY_AGAIN,
        summary="A long thought was closed, so that the model had room to act",
    ),
    # A loop in a thought is first retried as a long thought is.
    "loop": Remedy(
        retries=1,
        retries_after_calls=False,
        ending="loop",
        correction="You were repeating yourself, and were stopped. Don't go over it again: take the next step now.",
        problem="the model kept repeating itself",
        advice=f", so it was stopped{_TRY_AGAIN}. If the repetition was meant, set stop_loops = false",
        summary="The model kept repeating itself",
    ),
    "wall": Remedy(
        retries=1,
        retry="more room",
        retries_after_calls=False,
        if_it_stays="both",
        ending="wall",
        is_cut_off=True,
        correction="Your last reply was cut off. If you had begun a tool call, it was not run: make it now.",
        problem="out of room",
        advice=". {reason}",
        summary="A reply reached the end of the window",
    ),
}

# The original of a reply that the client has in full already.
NOTHING_MORE = Text("")


@dataclass(frozen=True, slots=True)
class Fault:
    """What is wrong with one call, or with a generation as a whole."""

    kind: FaultKind
    # An offered tool's name, or empty.
    tool: str = ""
    # Added to the correction. It may quote the reply, so only the model sees it.
    detail: str = ""
    # Fills {reason}, with a call rule's own words or the wall's figures.
    reason: str = ""
    # The steps that read or edited a file which the model can no longer see.
    unseen: tuple[Message, ...] = ()
    # The thinking that we stopped, on which the model is to act.
    thought: str = ""
    # What the server alone would have delivered, and we do if nothing better comes. None if there is no such thing.
    original: Text | ToolCall | None = None

    @property
    def remedy(self) -> Remedy:
        return REMEDIES[self.kind]

    @property
    def correction(self) -> str:
        return f"{self._filled(self.remedy.correction)} {self.detail}".strip()

    @property
    def needs_notice(self) -> bool:
        """True if the reply must say what happened."""
        return not self.original or self.remedy.if_it_stays == "both"

    @property
    def notice(self) -> str:
        if self.needs_notice:
            return self._filled(self.remedy.problem + self.remedy.advice)
        problem = self._filled(self.remedy.problem)
        return f"{problem}. The client got the rest of the reply as Ollama alone would have sent it"

    def _filled(self, words: str) -> str:
        call = f"call to {self.tool}" if self.tool else "tool call"
        return words.format(call=call, reason=self.reason.rstrip("."))
