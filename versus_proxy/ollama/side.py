"""Side requests: loading a model and rendering a prompt, without ever causing a reload."""

import hashlib
import re

from versus_proxy.chat import Chat, Json, to_json
from versus_proxy.guard.model import Model
from versus_proxy.ollama.client import Ollama

KEPT_RENDERS = 32
# The sample conversation and a chat's frame repeat from turn to turn; whole histories don't.
KEPT_MESSAGE_BYTES = 2048


async def load(ollama: Ollama, chat: Chat) -> None:
    """Load the model just as `chat` is about to."""
    runner = {
        key: value for key, value in _side_body(chat).items() if key in ("model", "options", "keep_alive", "shift")
    }
    await ollama.call("/api/chat", runner | {"messages": [], "stream": False})


def render_key(chat: Chat) -> str:
    """Names all of a request that shapes its prompt."""
    ignored = ("model", "options", "keep_alive", "stream", "truncate", "shift", "_debug_render_only")
    return hashlib.sha256(to_json({k: v for k, v in chat.body.items() if k not in ignored})).hexdigest()[:32]


class Renderer:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, str, str], str] = {}
        self._unable: set[tuple[str, str]] = set()

    def able(self, model: Model) -> bool:
        return model.renders and (model.digest, model.ollama_version) not in self._unable

    async def render(self, ollama: Ollama, model: Model, chat: Chat) -> str | None:
        if not self.able(model):
            return None
        key = (model.digest, model.ollama_version, render_key(chat))
        if (rendered := self._kept.pop(key, None)) is None:
            # An Ollama without the debug field would generate instead; one token is all it gets.
            body = _side_body(chat.with_options(num_predict=1))
            reply = await ollama.call(f"/api/{chat.route}", body | {"_debug_render_only": True})
            rendered = (reply.get("_debug_info") or {}).get("rendered_template")
        if rendered is None:
            self._unable.add(key[:2])
        elif len(chat.messages) < 16 and len(to_json(chat.messages)) <= KEPT_MESSAGE_BYTES:
            self._kept[key] = rendered
            if len(self._kept) > KEPT_RENDERS:
                del self._kept[next(iter(self._kept))]
        return rendered


def _side_body(chat: Chat) -> Json:
    body = chat.body | {"stream": False, "truncate": False}
    if re.fullmatch(r"0+(\.0*)?[a-zµ]*", str(body.get("keep_alive"))):
        # Unloading now would make the chat itself load the model again. It will unload it.
        body["keep_alive"] = "30s"
    return body
