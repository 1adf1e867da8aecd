"""What the status page, the metrics and the health check show."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json, ProxyError
from versus_proxy.diagnose.doctor import Doctor
from versus_proxy.exchange import Exchange
from versus_proxy.guard.model import Model
from versus_proxy.ollama.upstream import OllamaGuard
from versus_proxy.state import StateFolder
from versus_proxy.status.feed import Feed
from versus_proxy.status.log import log_exchange
from versus_proxy.status.metrics import Metrics

PAGE = Path(__file__).with_name("page")
HEALTH_SECONDS = 2
DOCTOR_SECONDS = 10
FINDINGS_KEPT_SECONDS = 30


class Board:
    """Is shown each finished chat, and reports on them all."""

    def __init__(self, state: StateFolder, log: FilteringBoundLogger) -> None:
        self.metrics = Metrics()
        self._log = log
        self._feed = Feed()
        self._verdicts = state.verdicts
        self._warned_digests: set[str] = set()
        self._findings: list[Json] = []
        self._findings_expire = 0.0

    def observe(self, exchange: Exchange) -> None:
        log_exchange(self._log, exchange)
        self._feed.add(exchange)
        self.metrics.add(exchange)
        if exchange.guarded_model:
            self._warn_of_bad_probe(exchange.guarded_model)

    async def health(self, guard: OllamaGuard) -> Json:
        try:
            answer = await asyncio.wait_for(guard.upstream.client.call("/api/version"), HEALTH_SECONDS)
        except (ProxyError, TimeoutError):
            return {"proxy": "up", "ollama": "unreachable"}
        return {"proxy": "up", "ollama": "reachable", "ollama_version": answer.get("version")}

    async def status(self, guard: OllamaGuard) -> Json:
        health = await self.health(guard)
        setup = {"upstream": guard.upstream.client.address, "on_overflow": guard.settings.on_overflow}
        findings = await self._current_findings(guard) if health["ollama"] == "reachable" else []
        return health | setup | await self._feed.snapshot() | {"findings": findings}

    def _warn_of_bad_probe(self, model: Model) -> None:
        if model.digest in self._warned_digests:
            return
        if found := self._verdicts.read(model.digest):
            self._warned_digests.add(model.digest)
            if found.verdict != "capable":
                self._log.warning(
                    "this model did badly in `versus-proxy probe`", model=model.name, verdict=found.verdict
                )

    async def _current_findings(self, guard: OllamaGuard) -> list[Json]:
        if time.monotonic() >= self._findings_expire:
            self._findings_expire = time.monotonic() + FINDINGS_KEPT_SECONDS
            with suppress(TimeoutError):
                doctor = Doctor(guard, self._verdicts, sizes_cache=False)
                report = await asyncio.wait_for(doctor.examine(), DOCTOR_SECONDS)
                grouped = report.grouped().items()
                self._findings = [
                    asdict(found) | {"models": names} for found, names in grouped if found.level != "note"
                ]
        return self._findings
