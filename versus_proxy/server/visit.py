"""One admitted request, with what serves it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web

from versus_proxy.exchange import Exchange
from versus_proxy.ollama.client import Ollama
from versus_proxy.ollama.gauge import Gauge
from versus_proxy.settings import Policy


@dataclass(frozen=True, slots=True)
class Visit:
    request: web.Request
    # The path and query for Ollama, as the client spelt them.
    target: str
    policy: Policy
    ollama: Ollama
    gauge: Gauge
    exchange: Exchange
    # Hands the finished exchange to the log and whatever else keeps it.
    report: Callable[["Visit"], Awaitable[None]]
