"""`versus-proxy size`."""

import asyncio
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import click

from versus_proxy.cli.options import json_option, settings_from, upstream_option, window_options

if TYPE_CHECKING:
    from versus_proxy.diagnose.size import Sizing

BAR_WIDTH = 20
SAVE_MEMORY = "Close other GPU programs, set OLLAMA_KV_CACHE_TYPE=q8_0 for Ollama, or use a smaller quantization."


@click.command()
@click.argument("model")
@upstream_option
@window_options
@json_option
def size(model: str, as_json: bool, **flags: Any) -> None:
    """Find the largest window that keeps MODEL wholly on the GPU. It reloads the model several times.

    It tries windows up to the trained length, or up to --context-length if that is given here.
    """
    from versus_proxy.cli.connection import connected
    from versus_proxy.cli.report import say, show_json
    from versus_proxy.diagnose.size import size_model

    settings = settings_from(flags)
    limit = settings.context_length if flags["context_length"] else None

    async def measure() -> "Sizing":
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


def _show(sizing: "Sizing") -> None:
    from versus_proxy.cli.report import memory_text, say, show_table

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


def _advice(sizing: "Sizing") -> str:
    from versus_proxy.cli.report import memory_text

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
