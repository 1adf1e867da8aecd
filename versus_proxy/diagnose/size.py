"""Finds the largest window with which a model stays wholly on the GPU, by loading it with growing ones."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from versus_proxy.chat import Json, ProxyError
from versus_proxy.live import LiveGuard
from versus_proxy.upstream.catalog import expiries_in
from versus_proxy.upstream.live import LiveUpstream
from versus_proxy.upstream.model import Model

FIRST_WINDOW = 4096
# For a model that doesn't say what it was trained for.
LARGEST_WINDOW = 131072
# With no GPU nothing spills to warn us, and a window beyond the machine's memory would bring it to a halt.
LARGEST_WITHOUT_GPU = 32768
WINDOW_STEP = 1024
DESKTOP_BYTES = 2**30
# On a small GPU, the desktop gets no more than this share.
DESKTOP_SHARE = 0.15
UNLOAD_SECONDS = 30
UNLOAD_CHECK_SECONDS = 0.1
# ps shows a model that is kept for ever as expiring in centuries.
FOR_EVER_SECONDS = 10 * 365 * 24 * 3600

Stop = Literal["spill", "failure", "trained length", "limit", "no GPU"]
# Is told each window before it is tried, with its place and the number of them.
Progress = Callable[[int, int, int], None]


@dataclass(frozen=True, slots=True)
class Step:
    """The model's memory at one window."""

    window: int
    bytes: int
    gpu_bytes: int

    @property
    def on_gpu(self) -> bool:
        return self.gpu_bytes >= self.bytes


@dataclass(frozen=True, slots=True)
class Sizing:
    model: str
    gpu: bool
    steps: list[Step]
    stopped_by: Stop
    failure: str | None
    # The largest window that was wholly on the GPU, and the one to use.
    largest: int | None
    recommended: int | None
    # What `recommended` leaves free on the GPU at least, if its end was found.
    spare_bytes: int | None
    not_restored: list[str]


async def size_model(guard: LiveGuard, name: str, limit: int | None, progress: Progress) -> Sizing:
    """Afterwards the same models are loaded as before, with the same windows."""
    upstream = guard.upstream
    model = await guard.local_model(name)
    if model.mlx:
        raise ProxyError(f"{name} runs on MLX, which takes memory as a conversation grows, so a load shows nothing")
    found = await upstream.catalog.runners(upstream.client)
    steps: list[Step] = []
    failure = None
    try:
        windows = _windows(model, limit)
        for place, window in enumerate(windows):
            if steps and _is_enough(steps, window, limit):
                break
            progress(window, place, len(windows))
            steps.append(await _measure(upstream, model, window))
    except ProxyError as error:
        failure = f"at {window:,} tokens: {error.message}"
    finally:
        not_restored = await _restore(upstream, model, found)
    if not steps:
        raise ProxyError(f"{name} did not load {failure}")
    return _conclude(model, steps, failure, not_restored)


def _windows(model: Model, limit: int | None) -> list[int]:
    last = model.trained or limit or LARGEST_WINDOW
    last = min(last, limit or last)
    windows = []
    window = FIRST_WINDOW
    while window < last:
        windows.append(window)
        window *= 2
    return [*windows, last]


def _is_enough(steps: list[Step], next_window: int, limit: int | None) -> bool:
    if steps[0].gpu_bytes:
        return not steps[-1].on_gpu
    return limit is None and next_window > LARGEST_WITHOUT_GPU


async def _measure(upstream: LiveUpstream, model: Model, window: int) -> Step:
    await _load(upstream, model, {"options": {"num_ctx": window}})
    runner = await upstream.catalog.runner(upstream.client, model)
    if not runner or not runner.get("size"):
        raise ProxyError("Ollama loaded it, but ps doesn't show its memory")
    if runner.get("context_length", window) < window:
        raise ProxyError(f"Ollama gave it a window of only {runner['context_length']:,}")
    return Step(window, runner["size"], runner.get("size_vram", 0))


def _conclude(model: Model, steps: list[Step], failure: str | None, not_restored: list[str]) -> Sizing:
    gpu = steps[0].gpu_bytes > 0
    whole = [step for step in steps if step.on_gpu]
    stopped_by = _why_stopped(model, steps, failure)
    largest = whole[-1].window if whole else None
    recommended = largest
    spare = None
    if whole and stopped_by in ("spill", "failure"):
        # No route gives the GPU's size, but it holds at least what Ollama has put on it.
        capacity = max(step.gpu_bytes for step in steps)
        spare = min(DESKTOP_BYTES, int(capacity * DESKTOP_SHARE))
        recommended = _window_within(whole, capacity - spare)
    return Sizing(model.name, gpu, steps, stopped_by, failure, largest, recommended, spare, not_restored)


def _why_stopped(model: Model, steps: list[Step], failure: str | None) -> Stop:
    if failure:
        return "failure"
    if not steps[0].gpu_bytes:
        return "no GPU"
    if not steps[-1].on_gpu:
        return "spill"
    return "trained length" if steps[-1].window == model.trained else "limit"


def _window_within(whole: list[Step], memory: int) -> int | None:
    """Between two steps, memory grows in line with the window."""
    below = [step for step in whole if step.bytes <= memory]
    if not below:
        return None
    low = below[-1]
    high = next((step for step in whole if step.window > low.window), None)
    if high is None:
        return low.window
    share = (memory - low.bytes) / (high.bytes - low.bytes)
    return low.window + int(share * (high.window - low.window)) // WINDOW_STEP * WINDOW_STEP


async def _restore(upstream: LiveUpstream, model: Model, found: list[Json]) -> list[str]:
    """Our loads may also have pushed other models out. Gives the names of those that are not as they were."""
    failed = []
    try:
        await _unload(upstream, model)
    except (ProxyError, TimeoutError):
        failed.append(model.name)
    for runner in found:
        try:
            await _reload(upstream, runner)
        except ProxyError:
            failed.append(runner["name"])
    return list(dict.fromkeys(failed))


async def _unload(upstream: LiveUpstream, model: Model) -> None:
    await upstream.client.call("/api/chat", {"model": model.name, "messages": [], "keep_alive": 0, "stream": False})
    async with asyncio.timeout(UNLOAD_SECONDS):
        while await upstream.catalog.runner(upstream.client, model):
            await asyncio.sleep(UNLOAD_CHECK_SECONDS)


async def _reload(upstream: LiveUpstream, before: Json) -> None:
    name = before["name"]
    if any(runner["name"] == name for runner in await upstream.catalog.runners(upstream.client)):
        return
    model = await upstream.describe(name)
    fields: Json = {"options": {"num_ctx": before["context_length"]}} if before.get("context_length") else {}
    await _load(upstream, model, fields)
    # A keep_alive sticks to later requests, so one is sent only if Ollama's own would end sooner than the old one.
    expiry = expiries_in([before]).get(name, 0)
    if expiry > expiries_in(await upstream.catalog.runners(upstream.client)).get(name, expiry):
        left = round(expiry - time.time())
        await _load(upstream, model, fields | {"keep_alive": -1 if left > FOR_EVER_SECONDS else left})


async def _load(upstream: LiveUpstream, model: Model, fields: Json) -> None:
    if model.can("completion"):
        await upstream.client.call("/api/chat", {"model": model.name, "messages": [], "stream": False} | fields)
    else:
        await upstream.client.call("/api/embed", {"model": model.name, "input": []} | fields)
