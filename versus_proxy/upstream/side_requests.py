"""Loads a model and renders a prompt on Ollama, without ever causing a reload."""

import re

from cachetools import LRUCache

from versus_proxy.chat import Chat, Json
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import KEPT_RENDERINGS, RUNNER_FIELDS, is_small, render_key

_NO_TIME = re.compile(r"0+(\.0*)?[a-zµ]*")


async def load(ollama: Client, chat: Chat) -> None:
    """Load the model just as `chat` is about to."""
    await ollama.call("/api/chat", runner_fields(chat) | {"messages": [], "stream": False})


def runner_fields(chat: Chat) -> Json:
    """Pick the fields that a side request must repeat, or else Ollama loads the model again."""
    return {key: value for key, value in _side_body(chat).items() if key in RUNNER_FIELDS}


class Renderer:
    """Asks Ollama for the prompt of a chat, and keeps the small ones."""

    def __init__(self) -> None:
        self._kept: LRUCache[tuple[str, str, str], str] = LRUCache(KEPT_RENDERINGS)
        self._unable: set[tuple[str, str]] = set()

    def able(self, model: Model) -> bool:
        return model.features.renders and (model.digest, model.ollama_version) not in self._unable

    async def render(self, ollama: Client, model: Model, chat: Chat) -> str | None:
        if not self.able(model):
            return None
        key = (model.digest, model.ollama_version, render_key(chat)) if is_small(chat) else None
        if key and key in self._kept:
            return self._kept[key]
        # An Ollama without the debug field would generate instead; one token is all it gets.
        body = _side_body(chat.with_options(num_predict=1))
        reply = await ollama.call(f"/api/{chat.route}", body | {"_debug_render_only": True})
        rendered: str | None = (reply.get("_debug_info") or {}).get("rendered_template")
        if "_debug_info" not in reply:
            self._unable.add((model.digest, model.ollama_version))
        elif key and rendered is not None:
            self._kept[key] = rendered
        return rendered


def _side_body(chat: Chat) -> Json:
    body = chat.body | {"stream": False, "truncate": False}
    if _NO_TIME.fullmatch(str(body.get("keep_alive"))):
        # Unloading now would make the chat itself load the model again. It will unload it.
        body["keep_alive"] = "30s"
    return body
