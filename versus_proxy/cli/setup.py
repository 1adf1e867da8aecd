"""`versus-proxy setup`."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from versus_proxy.cli.options import guard_options, json_option, settings_from, upstream_option

if TYPE_CHECKING:
    from versus_proxy.clients.setups import Target

NAMES = ("vscode", "opencode", "codex", "claude-code", "qwen-code", "cline", "continue", "aider")


@click.command()
@click.argument("client", type=click.Choice(NAMES, case_sensitive=False))
@click.option("--model", metavar="NAME", help="[default: the newest that can call tools]")
@click.option("--url", metavar="URL", help="The proxy, as the client reaches it.  [default: http://127.0.0.1:11435]")
@click.option("--profile", metavar="NAME", help="A profile of the settings file.")
@upstream_option
@guard_options
@json_option
def setup(client: str, model: str | None, url: str | None, profile: str | None, as_json: bool, **flags: Any) -> None:
    """Print a client's configuration with the real numbers. It edits no file.

    The numbers come from the running proxy, or from the settings if none runs or any is given here.
    """
    from versus_proxy.cli.connection import connected
    from versus_proxy.cli.report import say, show_json
    from versus_proxy.clients.setups import CLIENTS
    from versus_proxy.diagnose.target import target_from_proxy, target_from_settings
    from versus_proxy.settings.values import parse_upstream

    settings = settings_from(flags)
    try:
        base = parse_upstream(url or f"127.0.0.1:{settings.port}") + (f"/p/{quote(profile, '')}" if profile else "")
    except ValueError as error:
        raise click.ClickException(f"--url: {error}") from None

    async def find() -> "Target":
        async with connected(settings) as link:
            link.progress("Finding the window, which may load the model")
            if not any(flags.values()) and (running := await target_from_proxy(base, settings, model)):
                return running
            return await target_from_settings(
                link.guard.with_settings(**dict(settings.for_profile(profile))), base, model
            )

    target = replace(asyncio.run(find()), needs_key=bool(settings.api_key))
    made = CLIENTS[client](target)
    if as_json:
        numbers = {"window": target.window, "budget": target.budget.prompt, "reserve": target.budget.reserve}
        return show_json(
            {"model": target.model, "url": target.url, **numbers, "files": made.files, "notes": made.notes}
        )
    # Only the configuration goes to stdout, so that it can be redirected.
    for place, text in made.files.items():
        say(f"Put this in {place}:", "bold", err=True)
        click.echo(text)
    for note in [f"{target.model} runs with a window of {target.window:,} tokens.", *made.notes]:
        say(note, err=True)
    return None
