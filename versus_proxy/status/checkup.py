"""Ollama's health and doctor's findings, for the page. A slow Ollama never holds the page up for long."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict

from versus_proxy.chat import Json, ProxyError
from versus_proxy.diagnose.doctor import Doctor
from versus_proxy.diagnose.findings import Finding
from versus_proxy.diagnose.reach import UNREACHABLE_FIX, reach_finding
from versus_proxy.live import LiveGuard
from versus_proxy.state import StateFolder
from versus_proxy.upstream.errors import unsupported

HEALTH_SECONDS = 2
DOCTOR_SECONDS = 10
WAIT_FOR_DOCTOR_SECONDS = 1.5
FINDINGS_KEPT_SECONDS = 30


async def check_health(guard: LiveGuard) -> tuple[Json, Finding | None]:
    """The answer of the health route, and what is wrong with the upstream."""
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
    return asdict(finding) | {"models": models}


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
