"""A guard over a real server."""

from structlog.typing import FilteringBoundLogger

from versus_proxy.guard.guard import Guard
from versus_proxy.guard.sizing.calibration import Calibration
from versus_proxy.settings import Settings
from versus_proxy.state import StateFolder
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.live import LiveUpstream
from versus_proxy.upstream.ollama.upstream import OllamaUpstream

LiveGuard = Guard[LiveUpstream]


def guard_over(client: Client, settings: Settings, state: StateFolder, log: FilteringBoundLogger) -> LiveGuard:
    return Guard(OllamaUpstream.over(client, state, log), Calibration(state.corrections, log), settings)
