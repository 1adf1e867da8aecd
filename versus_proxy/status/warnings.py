"""Warnings that the log gives once, though their cause comes again with each chat."""

from structlog.typing import FilteringBoundLogger

from versus_proxy.exchange import Exchange
from versus_proxy.state import StateFolder
from versus_proxy.status.conversations import Conversation
from versus_proxy.status.turns import LISTED_NAMES, LONGEST_TOOL_NAME
from versus_proxy.trim.cuts import FOR_GOOD, Cut
from versus_proxy.upstream.model import Model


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
        """A long conversation loses small results at every cut, so each kind is told once for each tool."""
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
