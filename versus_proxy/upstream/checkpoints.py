"""Keeps the system prompt and tools (the head) in a hybrid model's cache when a trim changes what follows them.

Such a model can only go back to a checkpoint, and llama-server sets one a batch before the end of each prompt. A
history that was loaded in one piece therefore has none near its head. So we first send the head and a little more,
which sets a checkpoint there, and the real prompt then goes on from it.
"""

import asyncio
import hashlib
from itertools import takewhile
from os.path import commonprefix

from versus_proxy.chat import Chat, Message, to_json
from versus_proxy.state import PlantedHeads, Store
from versus_proxy.tokens.counter import TokenCounter
from versus_proxy.upstream.catalog import Catalog
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Window
from versus_proxy.upstream.side_requests import Renderer, runner_fields

# Ollama's batch, by the largest window that gets it. When memory is short it takes a smaller one.
BATCHES = ((4096, 512), (32768, 1024))
SMALLEST_BATCH = 512
LARGEST_BATCH = 2048
# Of the head, the share that may be read again after a trim.
REREAD_SHARE = 0.2
# A head with fewer bytes than this is read again in no time.
SMALLEST_HEAD_BYTES = 4096
KEPT_HEADS = 32
MOST_CHARACTERS_PER_TOKEN = 8
# One token in every vocabulary that we know.
FILLER = " the"


class Checkpoints:
    """Plants a checkpoint once for each head, and again after its model has been unloaded."""

    def __init__(self, store: Store[PlantedHeads], catalog: Catalog, renderer: Renderer) -> None:
        self._store = store
        self._catalog = catalog
        self._renderer = renderer

    async def forget_if_unloaded(self, ollama: Client, model: Model) -> None:
        """Forget an unloaded model's checkpoints. Call this before anything that would load the model."""
        if _has_checkpoints(model) and self._planted(ollama, model) and not await self._catalog.runner(ollama, model):
            self._note(ollama, model, [])

    async def plant(self, ollama: Client, model: Model, chat: Chat, window: Window, counter: TokenCounter) -> None:
        if not _has_checkpoints(model) or not _may_grow(chat):
            return
        head = to_json([_system_messages(chat), chat.tools, chat.body.get("think"), window.tokens])
        digest = hashlib.sha256(head).hexdigest()
        if len(head) < SMALLEST_HEAD_BYTES or digest in self._planted(ollama, model):
            return
        # Noted first, so that a failure isn't repeated on every turn.
        self._note(ollama, model, [*self._planted(ollama, model), digest])
        try:
            await self._send_head(ollama, model, chat, window, counter)
        except asyncio.CancelledError:
            # Reading a head can take a minute, and a user who gives up will ask again.
            self._note(ollama, model, [other for other in self._planted(ollama, model) if other != digest])
            raise

    async def _send_head(self, ollama: Client, model: Model, chat: Chat, window: Window, counter: TokenCounter) -> None:
        stand_in: Message = {"role": "user", "content": "."}
        opening, prompt = await asyncio.gather(
            self._renderer.render(ollama, model, chat.with_fields(messages=[*_system_messages(chat), stand_in])),
            self._renderer.render(ollama, model, chat),
        )
        if opening is None or prompt is None:
            return
        text = await asyncio.to_thread(_head_and_a_little, prompt, opening, window, counter)
        body = runner_fields(chat.with_options(num_predict=1))
        await ollama.call("/api/generate", body | {"prompt": text, "raw": True, "stream": False, "truncate": False})

    def _planted(self, ollama: Client, model: Model) -> list[str]:
        known = self._store.get(_key(ollama, model))
        return known.digests if known else []

    def _note(self, ollama: Client, model: Model, digests: list[str]) -> None:
        self._store.put(_key(ollama, model), PlantedHeads(digests[-KEPT_HEADS:]))


def _key(ollama: Client, model: Model) -> str:
    return f"{ollama.address} {model.weights}"


def _system_messages(chat: Chat) -> list[Message]:
    return list(takewhile(lambda message: message.get("role") == "system", chat.messages))


def _has_checkpoints(model: Model) -> bool:
    return model.hybrid and model.features.llama_server and not model.mlx


def _may_grow(chat: Chat) -> bool:
    """False for a single question with no tools, which will never be trimmed."""
    if chat.route != "chat" or chat.renders_only:
        return False
    return bool(chat.tools) or any(message.get("role") == "assistant" for message in chat.messages)


def _head_and_a_little(prompt: str, opening: str, window: Window, counter: TokenCounter) -> str:
    """Cut the prompt about one batch after its head, so that the checkpoint falls near the head's end."""
    head = commonprefix([prompt, opening])  # noqa: RUF071
    batch = next((batch for largest, batch in BATCHES if window.tokens <= largest), LARGEST_BATCH)
    # As little as will do, so that it also works with a smaller batch than we expect.
    wanted = max(SMALLEST_BATCH, batch - int(counter.count(head) * REREAD_SHARE))
    # A raw prompt can't carry images.
    rest = prompt[len(head) : len(head) + wanted * MOST_CHARACTERS_PER_TOKEN].partition("[img-")[0]
    while counter.count(rest) > wanted:
        rest = rest[: len(rest) * wanted // counter.count(rest) - 1]
    tokens = counter.count(rest)
    if len(head) + len(rest) == len(prompt) or tokens < wanted // 2:
        return head + rest + FILLER * (wanted - tokens)
    # Between two words, so that the prompt's own tokens go on from here.
    return head + (rest.rpartition(" ")[0].rstrip() or rest)
