"""The recent chats and their conversations. It is bounded, and only its `prompts` can hold any text."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from weakref import WeakKeyDictionary

from cachetools import FIFOCache, LRUCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json
from versus_proxy.exchange import Exchange
from versus_proxy.guard.decisions import Decision
from versus_proxy.settings import Policy, Settings
from versus_proxy.status.chat_log import frames_of
from versus_proxy.status.conversations import Conversation, Conversations, Placed, Tally
from versus_proxy.status.habits import STEADY_SHARE, PromptHashes, Sign
from versus_proxy.status.kept_prompts import KeptPrompts
from versus_proxy.status.results import Result
from versus_proxy.status.turn_records import CUTS_OF_ONE_TURN, CutLists, TurnRecord, cuts_to_keep, fill_of, summary_of
from versus_proxy.status.waste import REPLIES_TO_JUDGE_TOOLS, ThinkingTime, called_tools, unused_tools_flag
from versus_proxy.upstream.catalog import KEPT_MODELS
from versus_proxy.upstream.model import Model

# A thread that started at once would contend with the end of the reply.
SETTLE_SECONDS = 0.02
# Each waiting job holds its request in memory. Tokens are no measure of that, since an image has few.
MOST_JOBS = 256
MOST_BYTES = 32 * 2**20
PATIENCE_SECONDS = 2

Job = Callable[[], Awaitable[None]]

KEPT_REQUESTS = 300
CUTS_IN_A_SNAPSHOT = 50
KEPT_CALLED_TOOLS = 2000


class Backlog:
    """Runs jobs one at a time and in order, and turns them away when too much is waiting."""

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        self._waiting: deque[tuple[Job, int]] = deque()
        self._worker: asyncio.Task[None] | None = None

    def add(self, job: Job, held_bytes: int) -> None:
        waiting_bytes = sum(size for _, size in self._waiting)
        if len(self._waiting) >= MOST_JOBS or waiting_bytes >= MOST_BYTES:
            return
        self._waiting.append((job, held_bytes))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())

    async def caught_up(self) -> None:
        """Wait a moment at most for the waiting jobs to be done."""
        if self._worker:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self._worker), PATIENCE_SECONDS)

    async def _work(self) -> None:
        await asyncio.sleep(SETTLE_SECONDS)
        while self._waiting:
            job, _ = self._waiting.popleft()
            try:
                await job()
            except Exception as error:
                self._on_failure(error)


class Feed:
    """Keeps the figures of the latest chats. All that grows with a chat's size is done after its reply."""

    def __init__(self, log: FilteringBoundLogger) -> None:
        self.conversations = Conversations()
        self.prompts = KeptPrompts()
        self._log = log
        self._total = Tally()
        self._turns: FIFOCache[int, TurnRecord] = FIFOCache(KEPT_REQUESTS)
        self._latest: WeakKeyDictionary[Conversation, TurnRecord] = WeakKeyDictionary()
        self._models: FIFOCache[str, Json] = FIFOCache(KEPT_MODELS)
        self._cuts = CutLists()
        # The last request to each model's weights, and whether it was a side request.
        self._last_by_model: FIFOCache[str, tuple[PromptHashes, bool]] = FIFOCache(KEPT_MODELS)
        self._last_turns: WeakKeyDictionary[Conversation, PromptHashes] = WeakKeyDictionary()
        # By the client's name and the tool's. A tool that one conversation calls is of use to the others too.
        self._called: LRUCache[tuple[str, int], bool] = LRUCache(KEPT_CALLED_TOOLS)
        self._backlog = Backlog(self._note_failure)

    def add(self, exchange: Exchange, number: int, placed: Placed | None, result: Result, settings: Settings) -> None:
        for tally in self._tallies(placed):
            tally.turns += 1
            if exchange.action == "trim":
                tally.trimmed += 1
            if exchange.repairs and exchange.ending == "done":
                tally.mended += 1
        record = TurnRecord(summary_of(exchange, number, placed, result, settings))
        self._turns[number] = record
        before = self._latest.get(placed.conversation) if placed else None
        if placed:
            conversation = placed.conversation
            is_own = placed.purpose != "side"
            conversation.story.add(exchange, number, is_side_request=not is_own)
            if placed.purpose == "turn" or (is_own and exchange.error) or conversation not in self._latest:
                self._latest[conversation] = record
        if placed and (decision := exchange.decision):
            self._backlog.add(
                partial(self._measure, record, before, exchange, decision, placed, settings), exchange.request_bytes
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
        """Describe one request in full. None if it is no longer kept."""
        await self._backlog.caught_up()
        for record in [*self._turns.values(), *self._latest.values()]:
            if record.summary["id"] == number:
                return self._in_full(record, CUTS_OF_ONE_TURN)
        return None

    def _tallies(self, placed: Placed | None) -> list[Tally]:
        return [self._total, placed.conversation.tally] if placed else [self._total]

    async def _measure(
        self,
        record: TurnRecord,
        before: TurnRecord | None,
        exchange: Exchange,
        decision: Decision,
        placed: Placed,
        policy: Policy,
    ) -> None:
        record.earlier_cuts_key = before.cuts_key if before and not placed.compacted else None
        record.fill, tool_costs = await asyncio.to_thread(fill_of, exchange, decision)
        if exchange.chat:
            await self.prompts.add(record.summary["id"], exchange, exchange.chat)
        if decision.cuts:
            record.cuts_key = self._cuts.keep(await asyncio.to_thread(cuts_to_keep, decision))
        if exchange.guarded_model:
            name = record.summary["model"]
            self._models.pop(name, None)
            self._models[name] = {"model": name} | record.fill

        hashes = None
        if (chat := exchange.chat) and exchange.outcomes and not chat.renders_only:
            hashes = await asyncio.to_thread(PromptHashes.of, chat, exchange.outcomes[0].fitted)
        signs, changed_options = self._compare(exchange, placed, hashes, decision.model) if hashes else ([], [])
        conversation = placed.conversation
        raised = {flag.kind for flag in conversation.flags()}
        if hashes and placed.purpose == "turn":
            await self._note_waste(conversation, exchange, decision, tool_costs, policy)
        if placed.compacted:
            signs.append("compacted")
        if placed.purpose == "summary":
            signs.append("summary asked")
        conversation.signs.add(signs, changed_options, decision.model)
        for flag in conversation.flags():
            if flag.kind not in raised:
                names = {"client": conversation.caller.name, "conversation": conversation.number}
                self._log.warning(flag.message, flag=flag.kind, **names, fix=flag.fix)

    def _compare(
        self, exchange: Exchange, placed: Placed, hashes: PromptHashes, model: Model
    ) -> tuple[list[Sign], list[str]]:
        """Find what this request changed since the ones before it. Also name the options that made Ollama reload."""
        weights = model.weights or model.digest
        before, was_side = self._last_by_model.get(weights, (hashes, False))
        self._last_by_model[weights] = hashes, placed.purpose == "side" or placed.opening
        changed_options = hashes.changed_options(before)
        signs: list[Sign] = ["reloaded"] if changed_options else []
        if placed.purpose == "turn":
            last_turn = self._last_turns.get(placed.conversation)
            self._last_turns[placed.conversation] = hashes
            if last_turn and not placed.compacted and (part := hashes.changed_part(last_turn)):
                signs.append(part)
            if last_turn and was_side and before is not last_turn and not _cache_held(exchange, model):
                signs.append("side request")
        return signs, changed_options

    async def _note_waste(
        self, conversation: Conversation, exchange: Exchange, decision: Decision, costs: dict[str, int], policy: Policy
    ) -> None:
        chat, client, waste = decision.request.chat, conversation.caller.name, conversation.waste
        waste.thinking.append(await asyncio.to_thread(ThinkingTime.of, exchange))
        for name in await asyncio.to_thread(called_tools, exchange, chat):
            self._called[client, hash(name)] = True
        # A reply and its result are two messages.
        if max(conversation.own_turns, len(chat.messages) // 2) >= REPLIES_TO_JUDGE_TOOLS:
            used = {name for name in costs if (client, hash(name)) in self._called}
            waste.unused_tools = await asyncio.to_thread(unused_tools_flag, decision, costs, used, policy)

    def _note_failure(self, error: Exception) -> None:
        self._log.error("a turn could not be measured for the status page", traceback=frames_of(error))

    def _described(self, conversation: Conversation) -> Json:
        latest = self._latest[conversation]
        return {
            "id": conversation.number,
            "client": conversation.caller.name,
            "kinship": conversation.kinship,
            "model": latest.summary["model"],
            "started": conversation.started,
            "updated": conversation.updated,
            "compactions": conversation.compactions,
            **_tally_fields(conversation.tally),
            **conversation.story.described(),
            "flags": [asdict(flag) for flag in conversation.flags()],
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
    }


def _cache_held(exchange: Exchange, model: Model) -> bool:
    """True if the cache outlasted a side request. Without a count, only llama-server's is taken to have."""
    cached = exchange.finished.cached_tokens if exchange.finished else None
    return model.features.llama_server if cached is None else cached > (exchange.tokens or 0) * STEADY_SHARE
