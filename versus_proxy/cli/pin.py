"""`versus-proxy pin`: a variant of a model with its window and samplers baked in."""

import asyncio
from dataclasses import dataclass
from typing import Any

import click

from versus_proxy.chat import Json, ProxyError
from versus_proxy.cli.connection import connected
from versus_proxy.cli.options import json_option, settings_from, upstream_option, window_options
from versus_proxy.cli.report import say, show_json, show_table
from versus_proxy.guards import LiveGuard
from versus_proxy.upstream.catalog import full_name


@dataclass(frozen=True, slots=True)
class Pinned:
    model: str
    source: str
    parameters: Json


async def create_variant(guard: LiveGuard, name: str, tokens: int | None = None) -> Pinned:
    ollama = guard.upstream.client
    model = await guard.local_model(name)
    window = guard.expected_window(model, {"num_ctx": tokens})
    if window.source == "assumed":
        raise ProxyError("no window is set for this model; give one, such as --context-length 64k")
    size = f"{window.tokens // 1024}k" if window.tokens % 1024 == 0 else str(window.tokens)
    variant = f"{model.name.removesuffix(':latest')}-cx{size}"
    taken = any(full_name(tag["name"]) == full_name(variant) for tag in await guard.upstream.catalog.tags(ollama))
    if taken and (await guard.model(variant)).weights != model.weights:
        raise ProxyError(f"{variant} exists and has other weights; remove it with `ollama rm` first")
    parameters = guard.settings.for_model(model.name).samplers | {"num_ctx": window.tokens}
    await ollama.call("/api/create", {"model": variant, "from": model.name, "parameters": parameters, "stream": False})
    return Pinned(variant, model.name, parameters)


@click.command()
@click.argument("model")
@upstream_option
@window_options
@json_option
def pin(model: str, as_json: bool, **flags: Any) -> None:
    """Create MODEL-cx64k with the window and samplers baked in, for clients that bypass the proxy."""

    settings = settings_from(flags)
    # Asked for here, a window outranks the Modelfile's.
    tokens = settings.context_length if flags["context_length"] else None

    async def pinned() -> Pinned:
        async with connected(settings) as link:
            link.require_ollama("pin")
            link.progress(f"Creating a variant of {model}")
            return await create_variant(link.guard, model, tokens)

    made = asyncio.run(pinned())
    if as_json:
        show_json(made)
    else:
        show_table(["parameter", "value"], made.parameters.items(), f"Created {made.model} from {made.source}")
        say("\nClients that use it directly get this window, but nothing guards them when it is full.")
