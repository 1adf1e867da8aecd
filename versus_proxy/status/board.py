"""What the status page, the metrics and the health check show."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from cachetools import TTLCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json, ProxyError
from versus_proxy.clients.identify import caller_of
from versus_proxy.diagnose.bypass import BYPASSED, BypassWatch
from versus_proxy.diagnose.findings import Finding
from versus_proxy.exchange import LONGEST_NOTICE, Exchange
from versus_proxy.live import LiveGuard
from versus_proxy.state import StateFolder
from versus_proxy.status.checkup import Checkup, check_health, described
from versus_proxy.status.feed import Feed
from versus_proxy.status.log import log_exchange
from versus_proxy.status.metrics import Metrics
from versus_proxy.status.outcomes import outcome_of
from versus_proxy.status.running import describe_running
from versus_proxy.status.warnings import Warnings

PAGE = Path(__file__).with_name("page")
LISTED_RUNNING = 20
REJECTION_SHOWN_SECONDS = 600
SHOWN_REJECTIONS = 4


class Board:
    """Is shown each request as it begins and each chat as it ends, and reports on them all."""

    def __init__(self, state: StateFolder, log: FilteringBoundLogger) -> None:
        self.log = log
        self._started = time.time()
        self._warnings = Warnings(state, log)
        self._running: dict[int, Exchange] = {}
        self._rejections: TTLCache[int, Finding] = TTLCache(SHOWN_REJECTIONS, REJECTION_SHOWN_SECONDS)
        self._checkup = Checkup(state)
        self.bypass = BypassWatch(log)
        self.metrics = Metrics()
        self.feed = Feed(log)

    @contextmanager
    def using_a_model(self, guard: LiveGuard, exchange: Exchange) -> Iterator[None]:
        """Surrounds each request that may load or run a model."""
        if exchange.dialect:
            self._running[id(exchange)] = exchange
        self.bypass.begin()
        broken_off = False
        try:
            yield
        except (asyncio.CancelledError, ConnectionError):
            broken_off = True
            raise
        finally:
            self._running.pop(id(exchange), None)
            if exchange.dialect and not exchange.model:
                # It was turned away unread.
                self.bypass.withdraw()
            else:
                self.bypass.end(guard, tidily=not broken_off)

    def turned_away(self, error: ProxyError, *, is_chat: bool) -> None:
        """For a request that was not admitted."""
        reason = error.message[:LONGEST_NOTICE]
        self.log.warning("turned away", status=error.status, reason=reason)
        if is_chat:
            message = f"A chat was turned away with {error.status} {HTTPStatus(error.status).phrase}: {reason}."
            fix = "`versus-proxy setup CLIENT` prints the address to use, and where the API key goes."
            self._rejections[error.status] = Finding("warning", message, fix)

    def observe(self, exchange: Exchange) -> None:
        chat = exchange.chat
        caller = caller_of(exchange.request_headers, chat)
        placed = self.feed.conversations.place(caller, chat, exchange.started) if chat else None
        outcome = outcome_of(exchange)
        if placed and placed.purpose != "side":
            self._warnings.check_cuts(exchange, placed.conversation)
        log_exchange(self.log, exchange, caller, placed, outcome)
        self.feed.add(exchange, caller, placed, outcome)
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
        running = list(self._running.values())
        return {
            **health,
            "started": self._started,
            "upstream": guard.upstream.client.address,
            "on_overflow": guard.settings.on_overflow,
            "steady_vscode": guard.settings.steady_vscode,
            "findings": findings,
            "bypassed": self.bypass.models,
            "running": [describe_running(exchange, self.feed.conversations) for exchange in running[:LISTED_RUNNING]],
            "running_count": len(running),
            **snapshot,
        }
