"""Where one request's tokens go, and what the guard would cut from it."""

from dataclasses import dataclass, replace
from typing import get_args

from versus_proxy.chat import Chat
from versus_proxy.chat.repairs import HistoryKind
from versus_proxy.diagnose.wording import RepairCount, count_repairs
from versus_proxy.guard.decisions import Decision, Refusal
from versus_proxy.guard.guard import Guard
from versus_proxy.guard.sizing.parts import break_down
from versus_proxy.recording.format import Recording, RecordingError
from versus_proxy.recording.record import Record
from versus_proxy.recording.verify import Verifier
from versus_proxy.trim import Cut, count_by_kind
from versus_proxy.upstream.protocol import Upstream


@dataclass(frozen=True, slots=True)
class Explanation:
    model: str
    prompt_tokens: int
    count: str
    window: int
    reserve: int
    budget: int
    parts: dict[str, int]
    servers: dict[str, int]
    tools: dict[str, int]
    hidden_tools: tuple[str, ...]
    action: str
    cuts: dict[str, int]
    cut_list: tuple[Cut, ...]
    abridged_tools: tuple[str, ...]
    repairs: list[RepairCount]
    parts_after: dict[str, int]
    # What kind of figure the sum of `parts_after` is.
    count_after: str
    refusal: str | None


async def explain_request(guard: Guard[Upstream], chat: Chat) -> Explanation:
    if unguarded := await guard.unguarded(chat):
        return _explain(unguarded, unguarded.size.tokens, unguarded.size.label)
    decision = await guard.acting().fit(chat)
    size = (await guard.count(chat)).size
    return _explain(decision, size.tokens, size.label)


async def explain_turn(recording: Recording, turn: int | None, verifier: Verifier) -> Explanation:
    """With no `turn`, the last one that reached the guard."""
    record = _chosen(recording, turn)
    again = await verifier.decide(record, never_observe=True)
    decision = again.decision
    went_whole = record.decision and record.decision.action == "pass" and not record.decision.would
    if went_whole and record.prompt_tokens and not again.reshaped:
        explained = _explain(decision, record.prompt_tokens, "exact")
    elif decision.action == "trim" and decision.size.label == "exact":
        explained = _explain(decision, decision.untrimmed, "bound")
    else:
        explained = _explain(decision, decision.untrimmed, decision.size.label)
    of_reply = [repair for repair in record.repairs if repair.kind not in get_args(HistoryKind)]
    return replace(explained, repairs=explained.repairs + count_repairs(of_reply))


def _chosen(recording: Recording, turn: int | None) -> Record:
    chosen = None
    number = 0
    for number, record in recording.chats():
        if number == turn or (turn is None and record.facts):
            chosen = record
    if chosen is None:
        raise RecordingError(f"there is no such turn; the recording has {number}")
    return chosen


def _explain(decision: Decision, tokens: int, label: str) -> Explanation:
    parts = break_down(decision.asked, decision.sizer.model, decision.sizer.costs, tokens)
    trimmed = bool(decision.cuts or decision.abridged)
    after = decision.parts() if trimmed else parts
    return Explanation(
        model=decision.asked.model,
        prompt_tokens=tokens,
        count=label,
        window=decision.budget.window,
        reserve=decision.budget.reserve,
        budget=decision.budget.prompt,
        parts=parts.kinds,
        servers=parts.servers,
        tools=parts.tools,
        hidden_tools=decision.asked.hidden_tools,
        action=decision.action,
        cuts=count_by_kind(decision.cuts),
        cut_list=decision.cuts,
        abridged_tools=decision.abridged,
        repairs=count_repairs(decision.asked.mended),
        parts_after=after.kinds,
        count_after=decision.size.label if trimmed else label,
        refusal=decision.error.message if isinstance(decision, Refusal) else None,
    )
