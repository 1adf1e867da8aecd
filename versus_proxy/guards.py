"""Finds out which kind of server is behind the proxy, and makes a guard over it for each request."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import ProxyError
from versus_proxy.guard.calibration import Calibration
from versus_proxy.guard.guard import Guard
from versus_proxy.settings import Settings
from versus_proxy.state import StateFolder
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.failures import UnreachableError, UpstreamError
from versus_proxy.upstream.live import Listener, LiveUpstream
from versus_proxy.upstream.llama_models import is_llama_server
from versus_proxy.upstream.llama_server import LlamaUpstream
from versus_proxy.upstream.ollama import OllamaUpstream
from versus_proxy.upstream.replayed import REPLAY_FIELD, ReplayedUpstream

LiveGuard = Guard[LiveUpstream]

# A server that hangs must not hold up the health check.
PATIENCE_SECONDS = 2


class Guards:
    """Makes a guard for each request. All guards share what is learned."""

    def __init__(self, client: Client, state: StateFolder, log: FilteringBoundLogger) -> None:
        self._client = client
        self._ollama = OllamaUpstream.over(client, state, log)
        self._replayed = ReplayedUpstream.over(client, state, log)
        self._llama_server = LlamaUpstream.over(client, log)
        self._calibration = Calibration(state.corrections, log)
        self._found: LiveUpstream | None = None

    async def guard(
        self, settings: Settings, headers: Mapping[str, str] | None = None, listener: Listener | None = None
    ) -> LiveGuard:
        """Make a guard. A server that can't be identified is taken for Ollama, and asked again the next time."""
        if not self._found:
            with suppress(ProxyError, TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    self._found = await self._identify(self._client.on_behalf(headers or {}))
        return Guard((self._found or self._ollama).on_behalf(headers or {}, listener), self._calibration, settings)

    def note(self, error: ProxyError | None) -> None:
        """Forget the server's kind after it fails, since another server may take its place."""
        if isinstance(error, UnreachableError | UpstreamError):
            self._found = None

    async def _identify(self, client: Client) -> LiveUpstream:
        with suppress(UpstreamError):
            return self._replayed if REPLAY_FIELD in await client.call("/api/version") else self._ollama
        if await is_llama_server(client):
            return self._llama_server
        # A gateway in front of Ollama may not offer its version.
        await self._ollama.catalog.tags(client)
        return self._ollama
