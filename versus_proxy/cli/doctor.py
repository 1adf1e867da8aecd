"""`versus-proxy doctor`."""

import asyncio
from typing import Any

import click

from versus_proxy.cli.connection import connected
from versus_proxy.cli.options import guard_options, json_option, settings_from, upstream_option
from versus_proxy.cli.report import memory_text, say, show_json, show_table
from versus_proxy.diagnose.examination import Doctor, Report
from versus_proxy.diagnose.findings import ModelReport
from versus_proxy.diagnose.running_proxy import ask_proxy, proxy_urls, usual_url
from versus_proxy.diagnose.wording import first_few

STYLES = {"problem": "bold red", "warning": "yellow", "note": "cyan"}
YES_OR_NO = {True: "yes", False: "no"}
LEGEND = """\
trained: the largest window that the model was made for. VS Code alone: what it assumes without the proxy.
budget: the window less the room kept for the reply. hybrid: it can't reuse its cache from any point.
cache per 1k: memory for each 1,024 tokens of window. probe: the verdict of `versus-proxy probe`."""
FITS = {
    "honest": "suits as it is",
    "managed": "suits if the proxy does the trimming, as `setup` arranges",
    "too small": "is too small for",
}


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

    settings = settings_from(flags)
    url = usual_url(settings)
    own_settings = load or any(flags.values())

    async def examine() -> Report:
        # Before anything is loaded, which would hide who used a model last.
        proxies = [await ask_proxy(one, settings, for_budgets=not own_settings) for one in proxy_urls(settings)]
        proxy = next(filter(None, proxies), None)
        async with connected(settings, slow=load, loads=load) as link:
            served = proxy.budgets if proxy else {}
            guard = link.guard.with_settings(steady_vscode=proxy.steady_vscode) if proxy else link.guard
            report = await Doctor(guard, link.state, served).examine(models, load=load, progress=link.progress)
        report.proxy = proxy.url if proxy else None
        report.findings += [finding for one in proxies if one for finding in one.findings]
        return report

    report = asyncio.run(examine())
    if as_json:
        show_json(report)
    else:
        _show(report, url)
    raise SystemExit(int(report.has_problem))


def _show(report: Report, url: str) -> None:

    if report.reachable:
        say(f"{report.server} {report.version} at {report.upstream}")
        if report.proxy:
            say(f"The proxy is running at {report.proxy}\n")
        else:
            say(f"No proxy answers at {url}, so no chat is guarded there. Start it: versus-proxy serve\n", "yellow")
    if report.models:
        _show_models(report.models)
        _show_clients(report.models)
    for model in report.models:
        if check := model.count_check:
            ours = f"we count {check.ours:,} tokens ({check.label})"
            say(f"{model.model}: {ours}, {report.server} counts {check.ollama:,}.")

    for finding, names in report.grouped().items():
        say(f"\n{finding.level.title()}: {first_few(names)}".rstrip(": "), STYLES[finding.level])
        say(f"  {finding.message}\n  Fix: " + finding.fix.replace("\n", "\n  "))


def _show_models(models: list[ModelReport]) -> None:

    show_table(
        ["model", "trained", "VS Code alone", "window", "from", "budget"],
        ([m.model, m.trained_length, m.vscode_assumes, m.window, m.window_source, m.budget] for m in models),
    )
    say()
    rows = []
    for model in models:
        on_cpu = "-" if model.cpu_share is None else f"{model.cpu_share:.0%}"
        cache = memory_text(model.kv_bytes_per_1k) if model.kv_bytes_per_1k else "-"
        abilities = [YES_OR_NO[model.tools], YES_OR_NO[model.hybrid]]
        rows.append([model.model, model.tokenizer, *abilities, on_cpu, cache, model.verdict or "-"])
    show_table(["model", "tokenizer", "tools", "hybrid", "on CPU", "cache per 1k", "probe"], rows)
    say(f"\n{LEGEND}", "dim")


def _show_clients(models: list[ModelReport]) -> None:

    by_budget = {(model.window, model.budget): model.clients for model in models if model.clients}
    for (window, _), clients in by_budget.items():
        say(f"\nA window of {window:,} tokens", "bold")
        for fit, names in clients.items():
            if names:
                say(f"  {FITS[fit]}: {', '.join(names)}")
