"""Giving up tool traffic: first what is stale, then what has been of no use for longest."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from versus_proxy.chat import Call, Message, marker
from versus_proxy.trim import edits
from versus_proxy.trim.groups import Entry, Kind, MessageGroup
from versus_proxy.trim.history import History
from versus_proxy.trim.repeats import REPLACED
from versus_proxy.trim.scissors import Scissors

# An outline is a step whose details are gone, but which still says what was done. Together they may take this many
# tokens, and at most this share of the limit.
OUTLINE_TOKENS = 800
OUTLINE_SHARE = 0.1
# One short call and its marker.
SHORT_OUTLINE = 80
# What remains of an old reply.
SHORT_REPLY = 64
OLD_TEXT = marker("old text removed")
CALL_AGAIN = "output removed; call the tool again if you need it"

# How long something has been of no use, and the cut that gives it up.
Candidate = tuple[float, Callable[[], None]]


class StepCutter:
    """Cuts tool traffic until its scissors reach their target. It leaves the user's words and the agent's state."""

    def __init__(self, history: History, scissors: Scissors) -> None:
        self._history = history
        self._state = history.state
        self._relevance = history.relevance
        self._costs = history.draft.costs
        self._scissors = scissors
        self._outlines: deque[tuple[MessageGroup, int]] = deque()
        self._outline_tokens = 0
        self._outline_room = min(OUTLINE_TOKENS, int(scissors.limit * OUTLINE_SHARE))

    def cut_stale(self) -> None:
        """One kind at a time, from the least missed, and within each the oldest first."""
        history = self._history
        current = history.current
        past = [group for group in history.live if group not in current]
        old = [group for group in past if not group.tidied and not history.is_recent(group)]
        old_callers = [entry for group in old for entry in group.entries if entry.original.get("tool_calls")]
        entries = [entry for group in past if not group.is_turn for entry in group.entries]
        for entry in entries:
            if entry.kind is Kind.OUTPUT and entry.tokens > edits.WORTH_CUTTING:
                self._cut_if_replaced(entry)
        for entry in entries:
            if entry.kind is Kind.REPLY and edits.has_thinking(entry.message):
                self._scissors.edit(entry, "thinking", edits.without_thinking)
        for group in old:
            self._cut_additions(group)
        for reply in old_callers:
            self._cut_old_texts(reply)
        for reply in old_callers:
            self._shorten_text(reply)
        for group in old:
            group.tidied = not self._scissors.done and not self._state.tokens_in(group)

    def cut_idle(self, steps: list[MessageGroup]) -> None:
        if self._scissors.done:
            return
        droppable = {step: self._relevance.least_idle(step) for step in steps if not self._state.tokens_in(step)}
        self._drop_hopeless(sorted(droppable, key=lambda step: -droppable[step]))
        candidates: list[Candidate] = []
        for step in steps:
            if step.dropped:
                continue
            candidates += self._details(step)
            if step in droppable:
                candidates.append((droppable[step], partial(self._keep_as_outline, step)))
        for _, cut in sorted(candidates, key=lambda candidate: -candidate[0]):
            if self._scissors.done:
                return
            cut()

    def _drop_hopeless(self, idlest_first: list[MessageGroup]) -> None:
        """Most steps that a cut reaches wouldn't remain even as outlines, so their details aren't cut one by one."""
        reached = []
        excess = self._scissors.excess
        for step in idlest_first:
            excess -= step.tokens
            if excess <= 0:
                break
            reached.append(step)
        outlines = max(1, self._outline_room // SHORT_OUTLINE)
        for step in reached[:-outlines]:
            self._scissors.drop(step)

    def _details(self, step: MessageGroup) -> Iterator[Candidate]:
        idle = self._relevance.idle
        for entry in step.entries:
            if entry.tokens <= edits.WORTH_CUTTING or self._state.keeps(entry):
                continue
            if entry.kind is Kind.OUTPUT:
                yield idle(step, entry.call), partial(self._cut_output, entry, CALL_AGAIN)
            elif entry.kind is Kind.REPLY and entry.text:
                yield idle(step, None), partial(self._shorten_text, entry)
            if calls := entry.original.get("tool_calls"):
                yield min([idle(step, call) for call in calls]), partial(self._cut_arguments, entry)

    def _keep_as_outline(self, step: MessageGroup) -> None:
        self._outlines.append((step, step.tokens))
        self._outline_tokens += step.tokens
        while self._outline_tokens > self._outline_room:
            oldest, tokens = self._outlines.popleft()
            self._outline_tokens -= tokens
            self._scissors.drop(oldest)

    def _cut_if_replaced(self, output: Entry) -> None:
        if self._state.keeps(output):
            return
        if self._state.is_outdated(output.call):
            self._cut_output(output, "output removed; it is out of date")
        elif self._history.repeats.is_replaced(output) or self._relevance.is_replaced(output.call):
            self._cut_output(output, REPLACED)

    def _cut_additions(self, group: MessageGroup) -> None:
        """Images, and what stands around the user's words and between the steps."""
        for entry in group.cuttable:
            if entry.quotes_user:
                self._scissors.clip_lead_in(entry, entry.tokens)
            if entry.kind is Kind.REPLY or self._state.keeps(entry):
                continue
            if entry.kind is Kind.REMINDER and self._has_text_over(entry, edits.WORTH_CUTTING):
                self._scissors.edit(entry, "reminders", partial(edits.without_text, why="old reminder removed"))
            elif entry.kind is Kind.WORDS:
                self._scissors.edit(entry, "reminders", edits.without_wrappers)
            if "images" in entry.message and group is not self._history.first_turn:
                self._scissors.edit(entry, "images", edits.without_images)

    def _cut_old_texts(self, reply: Entry) -> None:
        def without_old_text(call: Call, original: Call) -> Call:
            name = self._relevance.old_text_of(original)
            return edits.with_argument(call, name, OLD_TEXT) if name else call

        if any(map(self._relevance.old_text_of, reply.original["tool_calls"])):
            self._edit_calls(reply, without_old_text)

    def _cut_output(self, output: Entry, why: str) -> None:
        if self._has_text_over(output, edits.WORTH_CUTTING):
            self._scissors.edit(output, "output", partial(edits.without_text, why=why))

    def _shorten_text(self, reply: Entry) -> None:
        def shorten(message: Message) -> Message:
            return edits.with_text(message, edits.head_and_tail(message["content"], SHORT_REPLY, self._costs))

        if self._has_text_over(reply, SHORT_REPLY):
            self._scissors.edit(reply, "thinking", edits.without_thinking)
            self._scissors.edit(reply, "middle", shorten)

    def _cut_arguments(self, reply: Entry) -> None:
        self._edit_calls(reply, lambda call, _: edits.with_short_arguments(call, self._costs))

    def _edit_calls(self, reply: Entry, edit: Callable[[Call, Call], Call]) -> None:
        """`edit` takes a call as it stands and as it came. Kept calls are left alone."""
        pairs = zip(reply.unclipped["tool_calls"], reply.original["tool_calls"], strict=True)
        calls = [call if self._state.keeps_call(original) else edit(call, original) for call, original in pairs]
        self._scissors.edit(reply, "arguments", partial(edits.with_calls, calls=calls))

    def _has_text_over(self, entry: Entry, tokens: int) -> bool:
        return entry.tokens > tokens and self._costs.text(entry.message.get("content", "")) > tokens
