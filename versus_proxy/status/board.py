"""What the status page, the metrics and the health check show."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path

from cachetools import TTLCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json, ProxyError
from versus_proxy.chat.wire import LONGEST_NAME
from versus_proxy.diagnose.bypass import BYPASSED, BypassWatch
from versus_proxy.diagnose.examination import Doctor
from versus_proxy.diagnose.findings import UNREACHABLE_FIX, Finding, reach_finding
from versus_proxy.diagnose.wording import first_few
from versus_proxy.exchange import LONGEST_NOTICE, Exchange
from versus_proxy.guards import LiveGuard
from versus_proxy.settings import Settings
from versus_proxy.state import StateFolder
from versus_proxy.status.chat_log import Warnings, log_exchange
from versus_proxy.status.conversations import Conversations
from versus_proxy.status.feed import Feed
from versus_proxy.status.metrics import Metrics
from versus_proxy.status.results import result_of
from versus_proxy.upstream.failures import unsupported

HEALTH_SECONDS = 2
DOCTOR_SECONDS = 10
WAIT_FOR_DOCTOR_SECONDS = 1.5
FINDINGS_KEPT_SECONDS = 30

PAGE = Path(__file__).with_name("page")
LISTED_RUNNING = 20
REJECTION_SHOWN_SECONDS = 600
SHOWN_REJECTIONS = 4


async def check_health(guard: LiveGuard) -> tuple[Json, Finding | None]:
    """Return the answer of the health route, and what is wrong with the upstream."""
    client = guard.upstream.client
    down = {"proxy": "up", "ollama": "unreachable"}
    try:
        answer = await asyncio.wait_for(client.call("/api/version"), HEALTH_SECONDS)
    except TimeoutError:
        message = f"{client.title} at {client.address} gave no answer in {HEALTH_SECONDS} seconds."
        return down, Finding("problem", message, UNREACHABLE_FIX)
    except ProxyError as error:
        return down, reach_finding(error, client.address)
    if not answer.get("version"):
        return down, reach_finding(unsupported(client.address), client.address)
    return {"proxy": "up", "ollama": "reachable", "server": client.title, "ollama_version": answer["version"]}, None


def described(finding: Finding, models: list[str]) -> Json:
    return asdict(finding) | {"models": models, "subject": first_few(models)}


class Checkup:
    """Runs doctor when the page asks, and keeps its warnings for a while."""

    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._findings: list[Json] = []
        self._expires = 0.0
        self._examining: asyncio.Task[None] | None = None

    async def findings(self, guard: LiveGuard) -> list[Json]:
        if time.monotonic() >= self._expires:
            self._expires = time.monotonic() + FINDINGS_KEPT_SECONDS
            self._examining = asyncio.create_task(self._examine(guard))
        if self._examining:
            await asyncio.wait([self._examining], timeout=WAIT_FOR_DOCTOR_SECONDS)
        return self._findings

    async def _examine(self, guard: LiveGuard) -> None:
        doctor = Doctor(guard, self._state, sizes_cache=False)
        with suppress(TimeoutError):
            report = await asyncio.wait_for(doctor.examine(), DOCTOR_SECONDS)
            grouped = report.grouped().items()
            self._findings = [described(found, names) for found, names in grouped if found.level != "note"]


class Board:
    """Is told when each request begins and each chat ends, and reports on them all."""

    def __init__(self, state: StateFolder, log: FilteringBoundLogger) -> None:
        self.log = log
        self._started = time.time()
        self._warnings = Warnings(state, log)
        self._running: dict[Callable[[], Exchange], None] = {}
        self._rejections: TTLCache[int, Finding] = TTLCache(SHOWN_REJECTIONS, REJECTION_SHOWN_SECONDS)
        self._checkup = Checkup(state)
        self.bypass = BypassWatch(log)
        self.metrics = Metrics()
        self.feed = Feed(log)

    @contextmanager
    def using_a_model(self, guard: LiveGuard, so_far: Callable[[], Exchange] | None) -> Iterator[None]:
        """Surround a request that may load or run a model. A chat gives `so_far`, to be listed while it runs."""
        if so_far:
            self._running[so_far] = None
        self.bypass.begin()
        broken_off = False
        try:
            yield
        except (asyncio.CancelledError, ConnectionError):
            broken_off = True
            raise
        finally:
            if so_far:
                del self._running[so_far]
            if so_far and not so_far().model:
                # The chat was turned away unread.
                self.bypass.withdraw()
            else:
                self.bypass.end(guard, tidily=not broken_off)

    def turned_away(self, error: ProxyError, *, is_chat: bool) -> None:
        """Log a request that was not admitted. A chat is also shown on the page."""
        reason = error.message[:LONGEST_NOTICE]
        self.log.warning("turned away", status=error.status, reason=reason)
        if is_chat:
            message = f"A chat was turned away with {error.status} {HTTPStatus(error.status).phrase}: {reason}."
            fix = "`versus-proxy setup CLIENT` prints the address to use, and where the API key goes."
            self._rejections[error.status] = Finding("warning", message, fix)

    def observe(self, exchange: Exchange, turn: int, settings: Settings) -> None:
        chat = exchange.chat
        placed = self.feed.conversations.place(exchange.origin, chat, exchange.started) if chat else None
        result = result_of(exchange)
        if placed and placed.purpose != "side":
            self._warnings.check_cuts(exchange, placed.conversation)
        log_exchange(self.log, exchange, turn, placed, result)
        self.feed.add(exchange, turn, placed, result, settings)
        self.metrics.add(exchange)
        if chat and (model := exchange.guarded_model):
            self._warnings.check_probe(model)
            # A monitor's one-token chats say nothing about the way that the user's own take.
            if chat.options.get("num_predict") != 1 and not chat.renders_only:
                self.bypass.guarded(model)

    async def health(self, guard: LiveGuard) -> Json:
        health, _ = await check_health(guard)
        return health

    async def status(self, guard: LiveGuard) -> Json:
        health, fault = await check_health(guard)
        if fault:
            findings = [described(fault, [])]
        else:
            findings, _ = await asyncio.gather(self._checkup.findings(guard), asyncio.shield(self.bypass.look(guard)))
        findings = [*(described(rejection, []) for rejection in self._rejections.values()), *findings]
        if self.bypass.models:
            findings = [described(BYPASSED, self.bypass.models), *findings]
        snapshot = await self.feed.snapshot()
        running = list(self._running)
        return {
            **health,
            "started": self._started,
            "upstream": guard.upstream.client.address,
            "on_overflow": guard.settings.on_overflow,
            "steady_vscode": guard.settings.steady_vscode,
            "show_prompts": self.feed.prompts.are_kept,
            "findings": findings,
            "bypassed": self.bypass.models,
            "running": [describe_running(so_far(), self.feed.conversations) for so_far in running[:LISTED_RUNNING]],
            "running_count": len(running),
            **snapshot,
        }


def describe_running(running: Exchange, conversations: Conversations) -> Json:
    conversation = conversations.find(running.origin, running.chat) if running.chat else None
    return {
        "time": running.started,
        "seconds": round(running.seconds, 1),
        "client": running.origin.caller.name,
        "conversation": conversation.number if conversation else None,
        "model": running.model[:LONGEST_NAME],
        "tokens": running.tokens,
        "count": running.count,
        "waits_for": _awaited(running),
    }


def _awaited(running: Exchange) -> str:
    if not running.model:
        return "the client to send its request"
    if running.unguarded:
        return "Ollama's reply, which nothing guards"
    if running.chat is None:
        return "Ollama to describe or load the model"
    if not running.outcomes:
        return "the model to load and the prompt to be counted"
    again = f" of attempt {len(running.outcomes)}" if len(running.outcomes) > 1 else ""
    if not running.outcomes[-1].chunks:
        return f"the first token{again}, while Ollama loads the model, serves others or reads the prompt"
    return f"the rest of the reply{again}, after {running.outcomes[-1].chunks:,} pieces"
