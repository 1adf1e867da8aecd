"""Every route, in one table."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from aiohttp import web

from versus_proxy.dialects.routes import DIALECTS
from versus_proxy.exchange import Exchange
from versus_proxy.ollama.upstream import OllamaGuard
from versus_proxy.server import lookups, status
from versus_proxy.server.chat import serve_chat
from versus_proxy.server.passthrough import pass_through
from versus_proxy.status.board import Board

Handler = Callable[[web.Request, OllamaGuard, Exchange], Awaitable[web.StreamResponse]]


@dataclass(frozen=True, slots=True)
class Route:
    """Which handler serves some paths. The methods and paths are globs."""

    methods: Collection[str]
    paths: Collection[str]
    handler: Handler
    is_chat: bool = False
    # Pulls and blobs are too large to record, and change nothing that a replay has.
    recorded: bool = False
    needs_key: bool = True

    def matches(self, method: str, path: str) -> bool:
        if not any(fnmatchcase(method, glob) for glob in self.methods):
            return False
        return any(fnmatchcase(path, glob) for glob in self.paths)


def route_table(board: Board) -> list[Route]:
    """The first row that matches serves the request."""
    read = ("GET", "HEAD")
    return [
        Route(["POST"], DIALECTS, serve_chat, is_chat=True, recorded=True),
        Route(["POST"], ["/api/show"], lookups.show, recorded=True),
        Route(["GET"], ["/api/tags"], lookups.tags, recorded=True),
        Route(["GET"], ["/api/ps"], lookups.runners, recorded=True),
        Route(["GET"], ["/v1/models", "/v1/models/*"], lookups.models, recorded=True),
        Route(["POST"], ["/v1/messages/count_tokens"], lookups.count_anthropic, recorded=True),
        Route(["POST"], ["/versus/count"], lookups.count, recorded=True),
        Route(read, ["/versus/health"], partial(status.health, board), needs_key=False),
        Route(read, ["/versus/status"], partial(status.status, board)),
        Route(read, ["/versus/metrics"], partial(status.metrics, board)),
        Route(read, status.PAGE_FILES, status.page),
        Route(["*"], ["/versus", "/versus/*"], lookups.not_found),
        Route(["GET"], ["/api/version"], pass_through, recorded=True),
        Route(["POST"], ["/api/embed", "/api/embeddings", "/v1/embeddings"], pass_through, recorded=True),
        Route(["*"], ["*"], pass_through),
    ]
