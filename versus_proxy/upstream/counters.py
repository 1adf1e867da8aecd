"""Tokenizers by model: built once, off the event loop, and only a few kept."""

import asyncio
import ctypes
import platform

from cachetools import LRUCache
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json
from versus_proxy.tokens.counter import TokenCounter, TokenizerError, estimate
from versus_proxy.tokens.vocabulary import ADDS_START, WHOLE_FILE, from_models_own, from_name, from_vocabulary
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.model import Model, show_request
from versus_proxy.upstream.model_store import VARIABLE, stored_tokenizer

KEPT_COUNTERS = 3


async def fetch_vocabulary(client: Client, model: Model) -> Json:
    """Get all that the model's tokenizer is built from, as keys of `model_info`."""
    if model.mlx and (stored := await asyncio.to_thread(stored_tokenizer, model)):
        return {WHOLE_FILE: await asyncio.to_thread(stored.path.read_text, "utf-8"), ADDS_START: stored.adds_start}
    show = await client.call("/api/show", show_request(model.name, model.runner) | {"verbose": True})
    info = show.get("model_info") or {}
    return {key: value for key, value in info.items() if key.startswith(("tokenizer.", "general.architecture"))}


class Counters:
    """Builds each model's tokenizer."""

    def __init__(self, log: FilteringBoundLogger) -> None:
        self._log = log
        self._builds: LRUCache[tuple[str | None, ...], asyncio.Task[TokenCounter]] = LRUCache(KEPT_COUNTERS)

    def get(self, client: Client, model: Model, named: str | None, rule: str | None) -> asyncio.Future[TokenCounter]:
        # Variants of one model share their weights, and so their vocabulary.
        key = (model.weights, model.ollama_version, named, rule)
        build = self._builds.get(key)
        if build is None or (build.done() and (build.cancelled() or build.exception())):
            build = asyncio.create_task(self._build(client, model, named, rule))
            self._builds[key] = build
        if build.done():
            return build
        # One client hanging up must not cancel a build that others wait for.
        waiting = asyncio.shield(build)
        # A chat may fail for the same reason before it gets to wait.
        waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
        return waiting

    def is_building(self, model: Model) -> bool:
        return any(key[0] == model.weights and not build.done() for key, build in list(self._builds.items()))

    async def _build(self, client: Client, model: Model, named: str | None, rule: str | None) -> TokenCounter:
        if named:
            try:
                return await asyncio.to_thread(from_name, named)
            except TokenizerError as error:
                self._log.error("the tokenizer setting can't be used", model=model.name, reason=str(error))
        try:
            return await _own_counter(client, model, rule)
        except TokenizerError as error:
            fix = how_to_count_exactly(model)
            self._log.warning("counts will be estimates", model=model.name, reason=str(error), fix=fix)
            return estimate()
        finally:
            await asyncio.to_thread(_return_freed_memory)


def how_to_count_exactly(model: Model) -> str:
    if not model.mlx:
        return "Name a `tokenizer` in this model's settings."
    return (
        f"Set {VARIABLE} to Ollama's folder of models; in a container, mount that folder read-only first. "
        "On another machine, name the model's Hugging Face repo as its `tokenizer` in the settings."
    )


async def _own_counter(client: Client, model: Model, rule: str | None) -> TokenCounter:
    if model.mlx and (stored := await asyncio.to_thread(stored_tokenizer, model)):
        return await asyncio.to_thread(from_models_own, stored.path, adds_start=stored.adds_start)
    vocabulary = await fetch_vocabulary(client, model)
    return await asyncio.to_thread(from_vocabulary, vocabulary, llama_server=model.features.llama_server, rule=rule)


def _return_freed_memory() -> None:
    """Have glibc give back the 100 MB that a build uses in passing."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
