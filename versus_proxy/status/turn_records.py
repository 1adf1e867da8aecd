"""What is kept of one finished chat: figures and names, and no text of a prompt or a reply."""

from dataclasses import asdict, dataclass, field, replace

from cachetools import LRUCache

from versus_proxy.chat import Json
from versus_proxy.chat.wire import LONGEST_NAME
from versus_proxy.diagnose.wording import count_repairs, cut_text
from versus_proxy.exchange import Exchange
from versus_proxy.guard.decisions import Decision, Refusal
from versus_proxy.settings import Settings
from versus_proxy.status.conversations import Placed
from versus_proxy.status.kept_prompts import command_for_prompt
from versus_proxy.status.results import Result
from versus_proxy.status.stories import repair_result
from versus_proxy.status.waste import LONGEST_TOOL_NAME
from versus_proxy.trim.losses import FOR_GOOD, Cut

KEPT_CUTS = 50_000
# A shorter list counts as this many, so that the number of lists is bounded too.
SMALLEST_LIST = 125
CUTS_OF_ONE_TURN = 5000
# The most servers, tools or repairs that are listed.
LISTED_NAMES = 40


@dataclass(slots=True)
class TurnRecord:
    # Its entry in the list of requests.
    summary: Json
    # What filled its window. That is worked out after the reply, and is empty until then.
    fill: Json = field(default_factory=dict)
    cuts_key: int | None = None
    # The key of the cuts of the conversation's turn before.
    earlier_cuts_key: int | None = None


class CutLists:
    """Keeps the latest lists of cuts. Most turns repeat the list of the turn before, and share it."""

    def __init__(self) -> None:
        self._lists: LRUCache[int, tuple[Cut, ...]] = LRUCache(KEPT_CUTS, lambda cuts: max(len(cuts), SMALLEST_LIST))

    def keep(self, cuts: tuple[Cut, ...]) -> int:
        key = hash(cuts)
        self._lists[key] = cuts
        return key

    def listed(self, record: TurnRecord, limit: int) -> list[Json]:
        """List a turn's cuts, with the new ones first. Empty if its list is no longer kept."""
        cuts, earlier = (self._lists.get(key or 0, ()) for key in (record.cuts_key, record.earlier_cuts_key))
        old = {(cut.position, cut.kind, cut.fate) for cut in earlier}
        marked = [(cut, (cut.position, cut.kind, cut.fate) not in old) for cut in cuts]
        marked.sort(key=lambda pair: (not pair[0].instruction, not pair[1]))
        return [asdict(cut) | {"words": cut_text(cut), "new": new} for cut, new in marked[:limit]]


def summary_of(exchange: Exchange, number: int, placed: Placed | None, result: Result, settings: Settings) -> Json:
    model = exchange.guarded_model
    repairs = count_repairs(exchange.repairs)[:LISTED_NAMES]
    summary: Json = {
        "id": number,
        "time": exchange.started,
        "seconds": round(exchange.seconds, 3),
        "model": (model.name if model else exchange.model)[:LONGEST_NAME],
        "dialect": exchange.dialect,
        "profile": exchange.profile,
        "client": exchange.origin.caller.name,
        "conversation": placed.conversation.number if placed else None,
        "turn": number,
        "purpose": placed.purpose if placed else None,
        "compacted": bool(placed and placed.compacted),
        "action": exchange.action,
        "ending": exchange.ending,
        "status": exchange.status,
        "error": exchange.error and exchange.error.code,
        "tokens": exchange.tokens,
        "count": exchange.count,
        "cached_tokens": exchange.finished and exchange.finished.cached_tokens,
        "prompt_seconds": exchange.finished and exchange.finished.prompt_seconds,
        "hidden_tools": len(exchange.hidden_tools),
        "abridged_tools": len(exchange.abridged),
        "repairs": [
            asdict(repair) | {"tool": repair.tool[:LONGEST_TOOL_NAME], "result": repair_result(repair.kind, exchange)}
            for repair in repairs
        ],
        "generations": len(exchange.outcomes),
        "prompt_command": command_for_prompt(number, settings) if exchange.outcomes else None,
    }
    if decision := exchange.decision:
        was_shortened = decision.cuts or decision.abridged or exchange.clipped_from
        summary |= {
            "window": decision.window.tokens,
            "budget": decision.budget.prompt,
            "untrimmed": decision.untrimmed if was_shortened else exchange.tokens,
            "cuts": exchange.cut_counts,
            "instructions_cut": sum(1 for cut in decision.cuts if cut.instruction),
            "would": decision.would,
        }
    return summary | asdict(result)


def fill_of(exchange: Exchange, decision: Decision) -> tuple[Json, dict[str, int]]:
    """Say what filled a turn's window, and what each tool took. Slow on a large chat."""
    # What Ollama left of a clipped prompt is unknown, so this divides the whole of it.
    tokens = exchange.clipped_from or exchange.tokens or 0
    budget = decision.budget.prompt
    if isinstance(decision, Refusal):
        budget = decision.limit or budget
        decision = replace(decision, chat=decision.smallest or decision.chat)
    parts = decision.parts(tokens)
    servers = list(parts.servers.items())
    listed = {glob[:LONGEST_TOOL_NAME]: cost for glob, cost in servers[:LISTED_NAMES]}
    if rest := servers[LISTED_NAMES:]:
        listed[f"{len(rest)} more servers"] = sum(cost for _, cost in rest)
    return {
        "window": decision.window.tokens,
        "window_source": decision.window.source,
        "budget": budget,
        "tokens": tokens,
        "count": decision.size.label if exchange.clipped_from else exchange.count,
        "parts": parts.kinds,
        "servers": listed,
        "abridged": [name[:LONGEST_TOOL_NAME] for name in exchange.abridged[:LISTED_NAMES]],
    }, parts.tools


def cuts_to_keep(decision: Decision) -> tuple[Cut, ...]:
    """Pick the cuts to list: of the user's words first, then of what is gone for good, then the latest."""
    ranked = sorted(decision.cuts, key=lambda cut: (not cut.instruction, cut.kind not in FOR_GOOD, -cut.position))
    return tuple(map(_with_short_names, ranked[:CUTS_OF_ONE_TURN]))


def _with_short_names(cut: Cut) -> Cut:
    if max(len(cut.role), len(cut.tool or "")) <= LONGEST_TOOL_NAME:
        return cut
    return replace(cut, role=cut.role[:LONGEST_TOOL_NAME], tool=cut.tool and cut.tool[:LONGEST_TOOL_NAME])
