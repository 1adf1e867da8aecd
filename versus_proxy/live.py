"""A guard over a real server."""

from structlog.typing import FilteringBoundLogger

from versus_proxy.guard.guard import Guard
from versus_proxy.guard.sizing.calibration import Calibration
from versus_proxy.settings import Settings
from versus_proxy.state import StateFolder
from versus_proxy.upstream.catalog import Catalog
from versus_proxy.upstream.client import Ollama
from versus_proxy.upstream.counters import Counters
from versus_proxy.upstream.ollama.checkpoints import Checkpoints
from versus_proxy.upstream.ollama.rendering import Renderer
from versus_proxy.upstream.ollama.upstream import OllamaUpstream
from versus_proxy.upstream.ollama.windows import Windows

LiveGuard = Guard[OllamaUpstream]


def guard_over(client: Ollama, settings: Settings, state: StateFolder, log: FilteringBoundLogger) -> LiveGuard:
    catalog = Catalog()
    renderer = Renderer()
    windows = Windows(state.windows, catalog, log)
    checkpoints = Checkpoints(state.checkpoints, catalog, renderer)
    upstream = OllamaUpstream(client, catalog, windows, Counters(log), renderer, checkpoints)
    return Guard(upstream, Calibration(state.corrections, log), settings)
