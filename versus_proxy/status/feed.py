"""The recent chats and their conversations. It is bounded, and holds no text of a prompt or a reply."""

import asyncio
from dataclasses import asdict
from functools import partial
from weakref import WeakKeyDictionary

from cachetools import FIFOCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json
from versus_proxy.clients.identify import Caller
from versus_proxy.exchange import Exchange
from versus_proxy.guard.decisions import Decision
from versus_proxy.status.backlog import Backlog
from versus_proxy.status.conversations import Conversation, Conversations, Placed, Tally
from versus_proxy.status.flags import Sign
from versus_proxy.status.log import frames_of
from versus_proxy.status.metrics import Metrics
from versus_proxy.status.outcomes import Outcome
from versus_proxy.status.prompts import prompts_of
from versus_proxy.status.reading import Caches, Reading
from versus_proxy.status.turns import CUTS_OF_ONE_TURN, CutLists, TurnRecord, cuts_to_keep, fill_of, summary_of
from versus_proxy.upstream.catalog import KEPT_MODELS
from versus_proxy.upstream.model import Model

KEPT_REQUESTS = 300
CUTS_IN_A_SNAPSHOT = 50


class Feed:
    """Keeps the figures of the latest chats. All that grows with a chat's size is done after its reply."""

    def __init__(self, log: FilteringBoundLogger, metrics: Metrics) -> None:
        self.conversations = Conversations()
        self._log = log
        self._metrics = metrics
        self._total = Tally()
        self._turns: FIFOCache[int, TurnRecord] = FIFOCache(KEPT_REQUESTS)
        self._latest: WeakKeyDictionary[Conversation, TurnRecord] = WeakKeyDictionary()
        self._models: FIFOCache[str, Json] = FIFOCache(KEPT_MODELS)
        self._cuts = CutLists()
        self._caches = Caches()
        self._backlog = Backlog(self._note_failure)

    def add(self, exchange: Exchange, caller: Caller, placed: Placed | None, outcome: Outcome) -> None:
        for tally in self._tallies(placed):
            tally.turns += 1
            if exchange.action == "trim":
                tally.trimmed += 1
            if exchange.repairs and exchange.ending == "done":
                tally.mended += 1
        number = self._total.turns
        record = TurnRecord(summary_of(exchange, number, caller, placed, outcome))
        self._turns[number] = record
        before = self._latest.get(placed.conversation) if placed else None
        if placed:
            conversation = placed.conversation
            is_own = placed.purpose != "side"
            conversation.story.add(exchange, conversation.own_turns if is_own else None)
            if placed.purpose == "turn" or (is_own and exchange.error) or conversation not in self._latest:
                self._latest[conversation] = record
        if placed and (decision := exchange.decision):
            self._backlog.add(
                partial(self._measure, record, before, exchange, decision, placed), exchange.request_bytes
            )

    async def snapshot(self) -> Json:
        await self._backlog.caught_up()
        return {
            "models": [self._models[name] for name in reversed(list(self._models))],
            "requests": [record.summary for record in self._turns.values()],
            "conversations": [self._described(known) for known in reversed(self.conversations.kept)],
            "totals": _tally_fields(self._total) | {"conversations": self.conversations.seen},
        }

    async def turn(self, number: int) -> Json | None:
        """None if it is no longer kept."""
        await self._backlog.caught_up()
        for record in [*self._turns.values(), *self._latest.values()]:
            if record.summary["id"] == number:
                return self._in_full(record, CUTS_OF_ONE_TURN)
        return None

    def _tallies(self, placed: Placed | None) -> list[Tally]:
        return [self._total, placed.conversation.tally] if placed else [self._total]

    async def _measure(
        self, record: TurnRecord, before: TurnRecord | None, exchange: Exchange, decision: Decision, placed: Placed
    ) -> None:
        record.earlier_cuts_key = before.cuts_key if before and not placed.compacted else None
        record.fill = await asyncio.to_thread(fill_of, exchange, decision)
        if decision.cuts:
            record.cuts_key = self._cuts.keep(await asyncio.to_thread(cuts_to_keep, decision))
        if exchange.guarded_model:
            name = record.summary["model"]
            self._models.pop(name, None)
            self._models[name] = {"model": name} | record.fill

        reading = await self._reading(exchange, placed)
        if reading:
            record.summary |= {"estimated_read": reading.tokens, "estimated_read_alone": reading.tokens_alone}
            self._metrics.add_reading(decision.model.name, reading)
            for tally in self._tallies(placed):
                tally.read += reading.tokens
                tally.read_alone += reading.tokens_alone
        self._note_signs(placed, reading or Reading(0, 0), decision.model)

    async def _reading(self, exchange: Exchange, placed: Placed) -> Reading | None:
        """None if Ollama generated nothing."""
        turn = exchange.turn
        if not turn or not turn.attempts or not turn.attempts[-1].chunks or turn.chat.renders_only:
            return None
        attempt = turn.attempts[-1]
        prompts = await asyncio.to_thread(prompts_of, attempt.fitted, turn.chat, exchange.prompt_tokens)
        return self._caches.read(placed, attempt.fitted, prompts, attempt.finished.chunk if attempt.finished else {})

    def _note_signs(self, placed: Placed, reading: Reading, model: Model) -> None:
        conversation = placed.conversation
        signs: list[Sign] = list(reading.signs)
        if placed.compacted:
            signs.append("compacted")
        if placed.purpose == "summary":
            signs.append("summary asked")
        raised = {flag.kind for flag in conversation.signs.flags()}
        conversation.signs.add(signs, reading.changed_options, model)
        for flag in conversation.signs.flags():
            if flag.kind not in raised:
                names = {"client": conversation.caller.name, "conversation": conversation.number}
                self._log.warning(flag.message, flag=flag.kind, **names, fix=flag.fix)

    def _note_failure(self, error: Exception) -> None:
        self._log.error("a turn could not be measured for the status page", traceback=frames_of(error))

    def _described(self, conversation: Conversation) -> Json:
        latest = self._latest[conversation]
        return {
            "id": conversation.number,
            "client": conversation.caller.name,
            "model": latest.summary["model"],
            "started": conversation.started,
            "updated": conversation.updated,
            "compactions": conversation.compactions,
            **_tally_fields(conversation.tally),
            **conversation.story.described(),
            "flags": [asdict(flag) for flag in conversation.signs.flags()],
            "latest": self._in_full(latest, CUTS_IN_A_SNAPSHOT),
        }

    def _in_full(self, record: TurnRecord, most_cuts: int) -> Json:
        listed = self._cuts.listed(record, most_cuts)
        unlisted = sum(record.summary.get("cuts", {}).values()) - len(listed)
        return record.summary | {"fill": record.fill or None, "cut_list": listed, "unlisted_cuts": unlisted}


def _tally_fields(tally: Tally) -> Json:
    return {
        "turns": tally.turns,
        "turns_trimmed": tally.trimmed,
        "turns_mended": tally.mended,
        "estimated_read": tally.read,
        "estimated_read_alone": tally.read_alone,
        "estimated_saved": tally.read_alone - tally.read,
    }
