"""`versus-proxy probe`."""

import asyncio
from typing import Any

import click

from versus_proxy.cli.options import json_option, settings_from, upstream_option, window_options


@click.command()
@click.argument("model")
@upstream_option
@window_options
@json_option
def probe(model: str, as_json: bool, **flags: Any) -> None:
    """Try a model on agent tasks: capable, unreliable or collapsed."""
    from versus_proxy.cli.connection import connected
    from versus_proxy.cli.report import say, show_json, show_table
    from versus_proxy.diagnose.probe import probe as run_probe
    from versus_proxy.state.format import Verdict

    settings = settings_from(flags)

    async def judge() -> Verdict:
        async with connected(settings, slow=True) as link:
            verdict = await run_probe(link.guard, model, link.progress)
            link.state.verdicts.put(verdict.digest, verdict)
            return verdict

    verdict = asyncio.run(judge())
    if as_json:
        show_json(verdict)
    else:
        show_table(["task", "result", "evidence"], ([one.task, one.result, one.detail] for one in verdict.evidence))
        say(f"\n{verdict.mended} of {verdict.calls} calls needed mending or a second try")
        say(f"{verdict.model}: {verdict.verdict}", "bold")
