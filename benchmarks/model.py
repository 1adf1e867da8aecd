"""Counts the tasks that your model solves as an agent, alone and through proxies: python -m benchmarks.model

The model runs shell commands as you, in a scratch folder. README.md has the method.
"""

import argparse
import asyncio
import json
import math
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import aiohttp

from benchmarks.model_agent import Agent, Arm
from benchmarks.model_meter import Meter
from benchmarks.model_tasks import KINDS, make_task
from benchmarks.rig import proxy
from versus_proxy.chat import Json, ProxyError
from versus_proxy.server.listening import catch_all, listening
from versus_proxy.settings.values import parse_upstream
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.llama_models import is_llama_server

WHOLE = "whole window"
WINDOWS_FOR_ALL = 4
Z_95 = 1.96
RESAMPLES = 2000


def interval(hits: int, trials: int) -> tuple[float, float]:
    """Wilson's, at 95%."""
    centre = hits + Z_95**2 / 2
    spread = Z_95 * math.sqrt(hits * (trials - hits) / trials + Z_95**2 / 4)
    return max(0.0, (centre - spread) / (trials + Z_95**2)), min(1.0, (centre + spread) / (trials + Z_95**2))


def mean_text(values: list[int]) -> str:
    """Give the mean, with a bootstrap interval at 95%."""
    chance = random.Random(0)
    means = sorted(statistics.fmean(chance.choices(values, k=len(values))) for _ in range(RESAMPLES))
    tail = RESAMPLES // 40
    return f"{statistics.fmean(values):,.0f} ({means[tail]:,.0f} to {means[-tail - 1]:,.0f})"


async def run_all(options: argparse.Namespace) -> None:
    async with Client.connect(options.upstream) as client:
        is_ollama = not await is_llama_server(client)
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None)) as session:
        meter = Meter(session, options.upstream, is_ollama=is_ollama)
        async with listening(catch_all(meter.relay), port=options.meter_port) as server:
            with ExitStack() as stack:
                ours = await asyncio.to_thread(stack.enter_context, proxy(server))
                urls = {"alone": server if is_ollama else f"{server}/v1", "proxy": ours.url} | dict(options.beside)
                arms = {name: Arm(url.rstrip("/"), options.window) for name, url in urls.items()}
                if is_ollama:
                    arms[WHOLE] = Arm(server, options.window * WINDOWS_FOR_ALL)
                await _run_missing(options, arms, session, meter)


async def _run_missing(
    options: argparse.Namespace, arms: dict[str, Arm], session: aiohttp.ClientSession, meter: Meter
) -> None:
    done = {(result["seed"], result["task"], result["arm"]) for result in kept_results(options)}
    chosen = [arm for arm in arms if arm in (options.only or arms)]
    runs = list(product(range(1, options.seeds + 1), options.tasks, chosen))
    for number, (seed, kind, arm) in enumerate(runs, 1):
        if (seed, kind, arm) in done:
            continue
        print(f"{number}/{len(runs)} {kind}, seed {seed}, {arm}: ", end="", file=sys.stderr, flush=True)
        task, started = make_task(kind, seed, options.window), time.monotonic()
        meter.start_run()
        with tempfile.TemporaryDirectory() as folder:
            agent = Agent.for_window(session, options.model, arms[arm], options.window)
            history = await agent.work(task, Path(folder), options.given_steps)
            is_solved = await asyncio.to_thread(task.is_solved, Path(folder))
        windows = await meter.loaded_windows()
        if windows and options.window not in windows and arm != WHOLE:
            raise ProxyError(f"{arm} had a window of {windows[0]}, not {options.window}. Make that the server's own")
        steps = sum(message["role"] == "assistant" for message in history) - options.given_steps
        result = _setting(options) | {"seed": seed, "task": kind, "arm": arm, "solved": is_solved, "steps": steps}
        result["read"] = meter.tokens_read
        _append(options.results, result)
        if options.transcripts:
            _append(options.transcripts, result | {"history": history, "prompts": meter.prompts})
        outcome = f"{'solved' if is_solved else 'not solved'} in {steps} steps ({time.monotonic() - started:.0f} s)"
        print(outcome, file=sys.stderr, flush=True)


def _setting(options: argparse.Namespace) -> Json:
    return {"model": options.model, "window": options.window, "given_steps": options.given_steps}


def _append(path: Path, line: Json) -> None:
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps(line), file=file)


def kept_results(options: argparse.Namespace) -> list[Json]:
    lines = options.results.read_text(encoding="utf-8").splitlines() if options.results.exists() else []
    results = map(json.loads, filter(str.strip, lines))
    return [result for result in results if _setting(options).items() <= result.items()]


def table(results: list[Json]) -> str:
    rows = [["", *KINDS, "solved", "steps", "tokens read"], ["---"] * (len(KINDS) + 4)]
    for arm in dict.fromkeys(result["arm"] for result in results):
        runs = [result for result in results if result["arm"] == arm]
        by_kind = [_solved([run for run in runs if run["task"] == kind]) for kind in KINDS]
        low, high = interval(sum(run["solved"] for run in runs), len(runs))
        read = [run["read"] for run in runs]
        figures = [mean_text([run["steps"] for run in runs]), mean_text(read) if any(read) else "not metered"]
        rows.append([arm, *by_kind, f"{_solved(runs)} ({low:.0%} to {high:.0%})", *figures])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _solved(runs: list[Json]) -> str:
    return f"{sum(run['solved'] for run in runs)} of {len(runs)}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model", description=__doc__)
    add = parser.add_argument
    add("--upstream", type=parse_upstream, default="127.0.0.1:11434", help="Ollama or llama-server")
    add("--model", required=True)
    add("--window", type=int, default=8192, help="for llama-server, the size of its slot")
    add("--seeds", type=int, default=5, help="how many tasks of each kind")
    add("--tasks", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND", help=", ".join(KINDS))
    add("--given-steps", type=int, default=0, help="first steps that are made for the model, to show a small one how")
    add("--beside", nargs=2, action="append", default=[], metavar=("NAME", "URL"), help="a further proxy")
    add("--only", nargs="+", metavar="NAME", help=f"of alone, proxy, '{WHOLE}' and those beside")
    add("--meter-port", type=int, default=11436, help="a further proxy takes this as its server, to be metered")
    add("--results", type=Path, default=Path("model-results.jsonl"), help="a run resumes from this")
    add("--transcripts", type=Path, help="each run's history and prompts are added to this file")
    options = parser.parse_args(arguments)
    try:
        asyncio.run(run_all(options))
    except (ProxyError, OSError, aiohttp.ClientError) as error:
        sys.exit(f"{error}\nThe results so far are in {options.results}; the same command goes on from there.")
    print(table(kept_results(options)))


if __name__ == "__main__":
    main()
