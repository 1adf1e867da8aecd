"""`versus-proxy pin`."""

import asyncio
from typing import Any

import click

from versus_proxy.cli.options import json_option, settings_from, upstream_option, window_options


@click.command()
@click.argument("model")
@upstream_option
@window_options
@json_option
def pin(model: str, as_json: bool, **flags: Any) -> None:
    """Create MODEL-cx64k with the window and samplers baked in, for clients that bypass the proxy."""
    from versus_proxy.cli.connection import connected
    from versus_proxy.cli.report import say, show_json, show_table
    from versus_proxy.diagnose.pin import Pinned
    from versus_proxy.diagnose.pin import pin as create

    settings = settings_from(flags)
    # Asked for here, a window outranks the Modelfile's.
    tokens = settings.context_length if flags["context_length"] else None

    async def pinned() -> Pinned:
        async with connected(settings) as link:
            link.require_ollama("pin")
            link.progress(f"Creating a variant of {model}")
            return await create(link.guard, model, tokens)

    made = asyncio.run(pinned())
    if as_json:
        show_json(made)
    else:
        show_table(["parameter", "value"], made.parameters.items(), f"Created {made.model} from {made.source}")
        say("\nClients that use it directly get this window, but nothing guards them when it is full.")
