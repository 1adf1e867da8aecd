"""Tokenizers by model: built once, off the event loop, and only a few kept."""

import asyncio
import ctypes
import platform

from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json
from versus_proxy.guard.model import Model
from versus_proxy.ollama.client import Ollama
from versus_proxy.tokens.counter import Counter, TokenizerError, estimate
from versus_proxy.tokens.named import from_name
from versus_proxy.tokens.vocabulary import from_vocabulary

KEPT_COUNTERS = 3


async def fetch_vocabulary(ollama: Ollama, model: Model) -> Json:
    info = (await ollama.call("/api/show", {"model": model.name, "verbose": True})).get("model_info") or {}
    return {key: value for key, value in info.items() if key.startswith(("tokenizer.", "general.architecture"))}


class Counters:
    def __init__(self, log: FilteringBoundLogger) -> None:
        self._log = log
        self._builds: dict[tuple[str | None, ...], asyncio.Task[Counter]] = {}

    def get(self, ollama: Ollama, model: Model, named: str | None, rule: str | None) -> "asyncio.Future[Counter]":
        # Variants of one model share their weights, and so their vocabulary.
        key = (model.weights, model.ollama_version, named, rule)
        build = self._builds.pop(key, None)
        if build is None or (build.done() and (build.cancelled() or build.exception())):
            build = asyncio.create_task(self._build(ollama, model, named, rule))
        self._builds[key] = build
        if len(self._builds) > KEPT_COUNTERS:
            del self._builds[next(iter(self._builds))]
        if build.done():
            return build
        # One client hanging up must not cancel a build that others wait for.
        waiting = asyncio.shield(build)
        # A chat may fail for the same reason before it gets to wait.
        waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
        return waiting

    async def _build(self, ollama: Ollama, model: Model, named: str | None, rule: str | None) -> Counter:
        if named:
            try:
                return await asyncio.to_thread(from_name, named)
            except TokenizerError as error:
                self._log.error("the tokenizer setting can't be used", model=model.name, reason=str(error))
        vocabulary = await fetch_vocabulary(ollama, model)
        try:
            return await asyncio.to_thread(from_vocabulary, vocabulary, ollama_version=model.version, rule=rule)
        except TokenizerError as error:
            self._log.warning(
                "counts will be estimates; name a tokenizer for this model", model=model.name, reason=str(error)
            )
            return estimate()
        finally:
            del vocabulary
            await asyncio.to_thread(_return_freed_memory)


def _return_freed_memory() -> None:
    """glibc would keep the 100 MB that a build uses in passing."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
