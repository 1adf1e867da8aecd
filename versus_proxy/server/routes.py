"""Every route, in one table."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from versus_proxy.dialects.addresses import DIALECTS
from versus_proxy.server import lookups, status
from versus_proxy.server.chat import serve_chat
from versus_proxy.server.embeddings import embed
from versus_proxy.server.passthrough import pass_through
from versus_proxy.server.status import Handler
from versus_proxy.status.board import Board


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
    uses_model = partial(status.using_a_model, board)
    monitors = partial(status.monitoring, board)
    return [
        Route(["POST"], DIALECTS, uses_model(serve_chat), is_chat=True, recorded=True),
        Route(["POST"], ["/api/show"], monitors(lookups.show), recorded=True),
        Route(["GET"], ["/api/tags"], lookups.tags, recorded=True),
        Route(["GET"], ["/api/ps"], monitors(lookups.runners), recorded=True),
        Route(["GET"], ["/v1/models", "/v1/models/*"], lookups.models, recorded=True),
        Route(["POST"], ["/v1/messages/count_tokens"], uses_model(lookups.count_anthropic), recorded=True),
        Route(["POST"], ["/versus/count"], uses_model(lookups.count), recorded=True),
        Route(read, ["/versus/health"], partial(status.health, board), needs_key=False),
        Route(read, ["/versus/status"], partial(status.status, board)),
        Route(read, ["/versus/requests/*"], partial(status.turn, board)),
        Route(read, ["/versus/metrics"], partial(status.metrics, board)),
        Route(read, status.PAGE_FILES, status.page),
        Route(["*"], ["/versus", "/versus/*"], lookups.not_found),
        Route(["GET"], ["/api/version"], pass_through, recorded=True),
        Route(["POST"], ["/api/embed"], uses_model(partial(embed, board.log)), recorded=True),
        Route(["POST"], ["/api/embeddings", "/v1/embeddings"], uses_model(pass_through), recorded=True),
        Route(["POST"], ["*"], uses_model(pass_through)),
        Route(["*"], ["*"], pass_through),
    ]
