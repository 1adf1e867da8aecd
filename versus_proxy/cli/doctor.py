"""`versus-proxy doctor`."""

import asyncio
from typing import TYPE_CHECKING, Any

import click

from versus_proxy.cli.options import guard_options, json_option, settings_from, upstream_option

if TYPE_CHECKING:
    from versus_proxy.diagnose.doctor import Report

STYLES = {"problem": "bold red", "warning": "yellow", "note": "cyan"}


@click.command()
@click.argument("models", nargs=-1)
@click.option("--load", is_flag=True, help="Load each model, to learn the real window and check our count.")
@upstream_option
@guard_options
@json_option
def doctor(models: tuple[str, ...], load: bool, as_json: bool, **flags: Any) -> None:
    """Show each model's real window and what is wrong. Exits 1 on a problem.

    The windows come from the running proxy, or from the settings if none runs or any is given here.
    """
    from versus_proxy.cli.connection import connected
    from versus_proxy.cli.report import show_json
    from versus_proxy.diagnose.doctor import Doctor
    from versus_proxy.diagnose.target import served_budgets

    settings = settings_from(flags)

    async def examine() -> "Report":
        async with connected(settings, slow=load) as link:
            own_settings = load or any(flags.values())
            served = {} if own_settings else await served_budgets(f"http://127.0.0.1:{settings.port}", settings)
            examiner = Doctor(link.guard, link.state.verdicts, served)
            return await examiner.examine(models, load=load, progress=link.progress)

    report = asyncio.run(examine())
    (show_json if as_json else _show)(report)
    raise SystemExit(int(report.has_problem))


def _show(report: "Report") -> None:
    from versus_proxy.cli.report import say, show_table

    if report.reachable:
        say(f"Ollama {report.version} at {report.upstream}\n")
    if report.models:
        show_table(
            ["model", "trained", "VS Code alone", "window", "from", "budget"],
            ([m.model, m.trained_length, m.vscode_assumes, m.window, m.window_source, m.budget] for m in report.models),
        )
        say()
        rows = (
            [
                *(m.model, m.tokenizer, "yes" if m.tools else "no", "yes" if m.hybrid else "no"),
                "-" if m.cpu_share is None else f"{m.cpu_share:.0%}",
                f"{m.kv_bytes_per_1k / 2**20:,.1f} MiB" if m.kv_bytes_per_1k else "-",
                m.verdict or "-",
            ]
            for m in report.models
        )
        show_table(["model", "tokenizer", "tools", "hybrid", "on CPU", "KV per 1k", "probe"], rows)
    for model in report.models:
        if check := model.count_check:
            say(f"{model.model}: we count {check.ours:,} tokens ({check.label}), Ollama counts {check.ollama:,}.")

    for finding, names in report.grouped().items():
        say(f"\n{finding.level.title()}: {', '.join(names)}".rstrip(": "), STYLES[finding.level])
        say(f"  {finding.message}\n  Fix: " + finding.fix.replace("\n", "\n  "))
