"""Everything under `GET /versus/`: the page, its data, metrics and health."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from aiohttp import web
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json, ProxyError
from versus_proxy.diagnose.doctor import Doctor
from versus_proxy.diagnose.verdicts import verdict_store
from versus_proxy.exchange import Exchange
from versus_proxy.ollama.client import Ollama
from versus_proxy.ollama.gauge import Gauge
from versus_proxy.server.bodies import json_response
from versus_proxy.server.feed import Feed
from versus_proxy.server.metrics import Metrics
from versus_proxy.settings import Settings

PAGE = Path(__file__).with_name("page")
FILES = {
    "/versus": ("index.html", "text/html"),
    "/versus/page.css": ("page.css", "text/css"),
    "/versus/page.js": ("page.js", "text/javascript"),
}
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:", "Cache-Control": "no-cache"}
HEALTH_SECONDS = 2
DOCTOR_SECONDS = 10
FINDINGS_KEPT_SECONDS = 30


class Status:
    def __init__(self, settings: Settings, gauge: Gauge, log: FilteringBoundLogger) -> None:
        self._settings = settings
        self._gauge = gauge
        self._log = log
        self._feed = Feed()
        self._metrics = Metrics()
        self._verdicts = verdict_store(settings, log)
        self._warned_digests: set[str] = set()
        self._findings: list[Json] = []
        self._findings_expire = 0.0

    def observe(self, exchange: Exchange) -> None:
        self._feed.add(exchange)
        self._metrics.add(exchange)
        model = exchange.prepared.meter.model if exchange.prepared else None
        if model and model.digest not in self._warned_digests and (found := self._verdicts.read(model.digest)):
            self._warned_digests.add(model.digest)
            if found.verdict != "capable":
                self._log.warning(
                    "this model did badly in `versus-proxy probe`", model=model.name, verdict=found.verdict
                )

    async def answer(self, route: str, ollama: Ollama) -> web.Response:
        if route in FILES:
            name, kind = FILES[route]
            return web.Response(
                body=(PAGE / name).read_bytes(), content_type=kind, charset="utf-8", headers=PAGE_HEADERS
            )
        match route:
            case "/versus/health":
                return json_response(await self._health(ollama))
            case "/versus/metrics":
                return web.Response(body=self._metrics.text(), content_type="text/plain", charset="utf-8")
            case "/versus/status":
                health = await self._health(ollama)
                setup = {"upstream": ollama.address, "on_overflow": self._settings.on_overflow}
                findings = await self._current_findings(ollama) if health["ollama"] == "reachable" else []
                return json_response(health | setup | await self._feed.snapshot() | {"findings": findings})
        raise ProxyError(f"versus-proxy has no route GET {route}", 404)

    async def _health(self, ollama: Ollama) -> Json:
        try:
            version = (await asyncio.wait_for(ollama.call("/api/version"), HEALTH_SECONDS)).get("version")
        except (ProxyError, TimeoutError):
            return {"proxy": "up", "ollama": "unreachable"}
        return {"proxy": "up", "ollama": "reachable", "ollama_version": version}

    async def _current_findings(self, ollama: Ollama) -> list[Json]:
        if time.monotonic() >= self._findings_expire:
            self._findings_expire = time.monotonic() + FINDINGS_KEPT_SECONDS
            with suppress(TimeoutError):
                doctor = Doctor(self._settings, ollama, self._gauge, self._verdicts, sizes_cache=False)
                report = await asyncio.wait_for(doctor.examine(), DOCTOR_SECONDS)
                self._findings = [asdict(f) | {"models": m} for f, m in report.grouped().items() if f.level != "note"]
        return self._findings
