"""`versus-proxy replay` as the upstream of a proxy."""

from versus_proxy.chat import Json
from versus_proxy.upstream.ollama import OllamaUpstream
from versus_proxy.upstream.protocol import Generation

# With this field of `/api/version`, a replay makes itself known to a proxy.
REPLAY_FIELD = "versus_replay"
HISTORY_FIELD = "_versus_history"


class ReplayedUpstream(OllamaUpstream):
    """Also sends the client's history, by which the replay finds a turn that another release trimmed otherwise."""

    def _body(self, generation: Generation) -> Json:
        return generation.native.body | {HISTORY_FIELD: generation.original}
