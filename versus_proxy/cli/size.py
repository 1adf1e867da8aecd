"""`versus-proxy size`: finds the largest window that keeps a model on the GPU, by loading it with growing ones."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import click

from versus_proxy.chat import Json, ProxyError
from versus_proxy.cli.connection import connected
from versus_proxy.cli.options import json_option, settings_from, upstream_option, window_options
from versus_proxy.cli.report import memory_text, say, show_json, show_table
from versus_proxy.guards import LiveGuard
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

BAR_WIDTH = 20
SAVE_MEMORY = "Close other GPU programs, set OLLAMA_KV_CACHE_TYPE=q8_0 for Ollama, or use a smaller quantization."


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
    """Load the model with growing windows, and then restore the models and windows that were loaded before."""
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
    """Find the largest window that fits in `memory`, which grows in line with the window between two steps."""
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
    """Load again what our loads pushed out, and name the models that are not as they were."""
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


@click.command()
@click.argument("model")
@upstream_option
@window_options
@json_option
def size(model: str, as_json: bool, **flags: Any) -> None:
    """Find the largest window that keeps MODEL wholly on the GPU. It reloads the model several times.

    It tries windows up to the trained length, or up to --context-length if that is given here.
    """

    settings = settings_from(flags)
    limit = settings.context_length if flags["context_length"] else None

    async def measure() -> Sizing:
        async with connected(settings, slow=True) as link:
            link.require_ollama("size")
            say(f"This will reload {model} several times, which holds up its chats and empties its cache.", err=True)

            def progress(window: int, done: int, total: int) -> None:
                filled = "#" * (BAR_WIDTH * done // total)
                link.progress(f"[{filled:-<{BAR_WIDTH}}] Loading at {window:,} tokens ({done + 1} of at most {total})")

            return await size_model(link.guard, model, limit, progress)

    sizing = asyncio.run(measure())
    if as_json:
        show_json(sizing)
    else:
        _show(sizing)


def _show(sizing: Sizing) -> None:

    growth = {later.window: later.bytes - earlier.bytes for earlier, later in pairwise(sizing.steps)}
    rows = []
    for step in sizing.steps:
        # Rounded down, so that a small spill doesn't read as 100%.
        share = min(100, 100 * step.gpu_bytes // step.bytes)
        added = f"+{memory_text(growth[step.window])}" if step.window in growth else ""
        rows.append([step.window, memory_text(step.bytes), f"{share}%", added])
    show_table(["window", "memory", "on GPU", "cost of the step"], rows, f"\n{sizing.model}\n")
    say()
    doublings = [(low, high) for low, high in pairwise(sizing.steps) if high.window == 2 * low.window]
    if doublings:
        low, high = doublings[-1]
        say(f"Doubling the window from {low.window:,} to {high.window:,} costs {memory_text(high.bytes - low.bytes)}.")
    if sizing.failure:
        say(f"Loading failed {sizing.failure}", "yellow")
    say(_advice(sizing), "bold")
    if sizing.not_restored:
        say(f"These are not loaded as they were before: {', '.join(sizing.not_restored)}. See `ollama ps`.", "yellow")


def _advice(sizing: Sizing) -> str:

    if not sizing.gpu:
        return (
            "Ollama uses no GPU for this model, so the figures are main memory. Choose a window that leaves enough of "
            "that free. To measure larger ones, give the largest with --context-length."
        )
    if sizing.largest is None:
        return f"Even {sizing.steps[0].window:,} tokens spill from the GPU to the CPU. {SAVE_MEMORY}"
    largest = f"The largest window that stayed wholly on the GPU is {sizing.largest:,}."
    if sizing.recommended is None:
        return f"{largest} No window leaves room to spare for the desktop. {SAVE_MEMORY}"
    command = f"versus-proxy serve --context-length {sizing.recommended}"
    if sizing.spare_bytes is None:
        return f"{largest} Nothing spilled, so the room left for the desktop is unknown. Use it with:\n  {command}"
    spare = memory_text(sizing.spare_bytes)
    return f"{largest} Use {sizing.recommended:,}, which leaves at least {spare} for the desktop:\n  {command}"
