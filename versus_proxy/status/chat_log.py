"""Writes the log's line for each chat, and its warnings. Neither holds any text of a prompt or a reply."""

import traceback
from http import HTTPStatus
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json
from versus_proxy.chat.wire import LONGEST_NAME
from versus_proxy.diagnose.wording import count_repairs
from versus_proxy.exchange import Exchange
from versus_proxy.state import StateFolder
from versus_proxy.status.conversations import Conversation, Placed
from versus_proxy.status.results import Result, failed_retry
from versus_proxy.status.turn_records import LISTED_NAMES
from versus_proxy.status.waste import LONGEST_TOOL_NAME
from versus_proxy.trim.losses import FOR_GOOD, Cut
from versus_proxy.upstream.failures import UnreachableError
from versus_proxy.upstream.model import Model


def log_exchange(
    log: FilteringBoundLogger, exchange: Exchange, turn: int, placed: Placed | None, result: Result
) -> None:
    line: Json = {"turn": turn, "client": exchange.origin.caller.name}
    if placed:
        line["conversation"] = placed.conversation.number
        line["purpose"] = placed.purpose if placed.purpose != "turn" else None
    line |= {"model": exchange.model[:LONGEST_NAME], "tokens": exchange.tokens, "action": exchange.action}
    line |= _sizes(exchange) | _changes(exchange)
    line |= {"dialect": exchange.dialect, "profile": exchange.profile, "seconds": round(exchange.seconds, 2)}
    line |= _failure(exchange, result)
    write = log.warning if _is_worrying(exchange) else log.info
    if exchange.error and exchange.error.code == "internal_error" and exchange.error.__cause__:
        line["traceback"] = frames_of(exchange.error.__cause__)
        write = log.error
    write("chat", **{key: value for key, value in line.items() if value is not None})


def frames_of(bug: BaseException) -> str:
    """Say where an exception was raised, without its message, which may quote a prompt."""
    frames = traceback.extract_tb(bug.__traceback__)
    places = [f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno} in {frame.name}" for frame in frames]
    return " > ".join([*places, type(bug).__name__])


def _sizes(exchange: Exchange) -> Json:
    decision = exchange.decision
    if not decision:
        return {}
    sizes: Json = {"window": decision.window.tokens, "count": exchange.count, "would": decision.would}
    if decision.cuts:
        sizes["untrimmed"] = decision.untrimmed
        sizes["cut"] = ",".join(f"{kind}:{count}" for kind, count in exchange.cut_counts.items())
    return sizes | {"clipped_from": exchange.clipped_from}


def _changes(exchange: Exchange) -> Json:
    repairs = []
    for repair in count_repairs(exchange.repairs)[:LISTED_NAMES]:
        tool = f"({repair.tool[:LONGEST_NAME]})" if repair.tool else ""
        repairs.append(f"{repair.kind}{tool}:{repair.count}")
    generations = len(exchange.outcomes)
    return {
        "hidden_tools": len(exchange.hidden_tools) or None,
        "abridged_tools": len(exchange.abridged) or None,
        "left_out": exchange.left_out_kinds or None,
        "repairs": ",".join(repairs) or None,
        "generations": generations if generations > 1 else None,
    }


def _failure(exchange: Exchange, result: Result) -> Json:
    failure: Json = {}
    if exchange.ending != "done":
        failure["ending"] = exchange.ending
    if exchange.status >= HTTPStatus.BAD_REQUEST:
        failure["status"] = exchange.status
    if error := exchange.error:
        failure["status"] = error.status
        # Other messages may quote the request or the reply.
        failure["error"] = error.message if isinstance(error, UnreachableError) else error.code
    if result.result == "error" and not isinstance(error, UnreachableError):
        failure["reason"] = result.message
    elif failed_retry(exchange):
        failure["reason"] = failed_retry(exchange)
    return failure


def _is_worrying(exchange: Exchange) -> bool:
    if exchange.ending not in ("done", "hang-up") or exchange.clipped_from:
        return True
    estimate = exchange.decision if exchange.unguarded else None
    return estimate is not None and estimate.size.tokens > estimate.budget.prompt


class Warnings:
    """Warns of a trim that took the user's words or state, and of a model that did badly when probed."""

    def __init__(self, state: StateFolder, log: FilteringBoundLogger) -> None:
        self._log = log
        self._verdicts = state.verdicts
        self._judged_digests: set[str] = set()

    def check_cuts(self, exchange: Exchange, conversation: Conversation) -> None:
        if exchange.action == "pass":
            conversation.instructions_cut = 0
        if not exchange.decision or exchange.action != "trim":
            return
        cuts = [cut for cut in exchange.decision.cuts if cut.instruction]
        tokens = sum(cut.tokens for cut in cuts)
        if tokens > conversation.instructions_cut:
            self._log.warning(
                "a trim took words that the user wrote",
                client=conversation.caller.name,
                conversation=conversation.number,
                positions=",".join(str(cut.position) for cut in cuts[-LISTED_NAMES:]),
                lost=tokens,
                fix="Say again what still matters, or raise --context-length.",
            )
        conversation.instructions_cut = tokens
        self._check_losses(exchange.decision.cuts, conversation)

    def _check_losses(self, cuts: tuple[Cut, ...], conversation: Conversation) -> None:
        """Warn once for each kind of loss and each tool, since a long conversation has some at every cut."""
        losses = {(cut.kind, cut.tool and cut.tool[:LONGEST_TOOL_NAME]) for cut in cuts if cut.kind in FOR_GOOD}
        new = losses - conversation.warned_of
        if new and len(conversation.warned_of) < LISTED_NAMES:
            conversation.warned_of.update(list(new)[:LISTED_NAMES])
            self._log.warning(
                "a trim took what the model may not be able to fetch again",
                client=conversation.caller.name,
                conversation=conversation.number,
                lost=",".join(sorted(f"{kind}:{tool}" if tool else kind for kind, tool in new)[:LISTED_NAMES]),
                fix="Raise --context-length, or start a new chat for a new task.",
            )

    def check_probe(self, model: Model) -> None:
        if model.digest in self._judged_digests:
            return
        found = self._verdicts.read(model.digest)
        if not found:
            return
        self._judged_digests.add(model.digest)
        if found.verdict != "capable":
            self._log.warning("this model did badly in `versus-proxy probe`", model=model.name, verdict=found.verdict)
