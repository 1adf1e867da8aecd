"""Asks your own model for the next step of long histories, alone and through the proxy: python -m benchmarks.model"""

import argparse
import asyncio
import json
import math
import re
import sys
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import aiohttp

from benchmarks.model_cases import TOOLS, Answer, Case, cases
from benchmarks.rig import proxy
from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.guard.budget import DEFAULT_RESERVE
from versus_proxy.settings.values import parse_upstream
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.llama_chats import request_for
from versus_proxy.upstream.llama_models import is_llama_server
from versus_proxy.upstream.model import Model

ALONE = "alone"
Z_95 = 1.96


def interval(hits: int, trials: int) -> tuple[float, float]:
    """Wilson's, at 95%."""
    centre = hits + Z_95**2 / 2
    spread = Z_95 * math.sqrt(hits * (trials - hits) / trials + Z_95**2 / 4)
    return max(0.0, (centre - spread) / (trials + Z_95**2)), min(1.0, (centre + spread) / (trials + Z_95**2))


def copies_our_text(result: Json) -> bool:
    return Answer(result["text"], result["calls"]).holds_our_text


def verdict(case: Case, result: Json) -> str:
    """`tags` is a right call that reached the client as text. It is found without any code of the proxy's."""
    if case.is_right(Answer(result["text"], result["calls"])):
        return "right"
    for start in () if result["calls"] else re.finditer(r'\{\s*"name"', result["text"]):
        with suppress(ValueError, LookupError, AttributeError):
            call, _ = json.JSONDecoder(strict=False).raw_decode(result["text"], start.start())
            return "tags" if case.is_right(Answer("", [(call["name"], call["arguments"])])) else "wrong"
    return "wrong"


async def ask(session: aiohttp.ClientSession, url: str, body: Json, *, speaks_openai: bool) -> Json:
    path = "/api/chat"
    if speaks_openai:
        path, body = "/v1/chat/completions", request_for(Chat(body), Model(body["model"], ""))
    async with session.post(url + path, json=body) as response:
        reply = await response.json(content_type=None)
    if response.status in (401, 404, 502, 503):
        raise ProxyError(f"{url} answered {response.status}: {reply.get('error')}")
    message = reply["choices"][0]["message"] if "choices" in reply else reply.get("message", {})
    calls = []
    for call in message.get("tool_calls") or ():
        arguments = call["function"]["arguments"]
        with suppress(ValueError):
            calls.append((call["function"]["name"], json.loads(arguments) if isinstance(arguments, str) else arguments))
    ours = {name: response.headers.get(f"X-Versus-{name}") for name in ("Action", "Repairs")}
    return {"text": message.get("content") or "", "calls": calls, "error": reply.get("error"), "headers": ours}


async def run(options: argparse.Namespace, arms: dict[str, str], results: list[Json]) -> None:
    async with Client.connect(options.upstream) as client:
        is_llama = await is_llama_server(client)
    done = {(result["case"], result["arm"], result["seed"]) for result in results}
    # The seeds of one prompt follow each other, so that it is read once.
    trials = list(product(cases(options.window), arms, range(1, options.seeds + 1)))
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None)) as session:
        for number, (case, arm, seed) in enumerate(trials, 1):
            if (case.name, arm, seed) in done:
                continue
            limits = {"num_ctx": options.window, "num_predict": min(options.window // 4, DEFAULT_RESERVE)}
            body = {"model": options.model, "messages": case.messages, "tools": TOOLS, "stream": False}
            body["options"] = limits | {"seed": seed}
            started = time.monotonic()
            result = {"model": options.model, "window": options.window, "case": case.name, "arm": arm, "seed": seed}
            result |= await ask(session, arms[arm], body, speaks_openai=is_llama and arm == ALONE)
            results.append(result)
            with options.results.open("a", encoding="utf-8") as file:
                print(json.dumps(result), file=file)
            progress = f"{number}/{len(trials)} {case.name}, {arm}, seed {seed}: {verdict(case, result)}"
            print(f"{progress} ({time.monotonic() - started:.0f} s)", file=sys.stderr, flush=True)


def table(results: list[Json], window: int) -> str:
    arms = list(dict.fromkeys(result["arm"] for result in results))
    by_name = {case.name: case for case in cases(window)}
    *long_ones, short = by_name
    rows = [["Right replies (95% interval)", *arms], ["---"] * (len(arms) + 1)]
    for label, names in [*((name, [name]) for name in long_ones), ("all long ones", long_ones), (short, [short])]:
        chosen = [result for result in results if result["case"] in names]
        cells = [[verdict(by_name[one["case"]], one) for one in chosen if one["arm"] == arm] for arm in arms]
        rows.append([label, *map(_cell, cells)])
    long_replies = [[one for one in results if one["arm"] == arm and one["case"] != short] for arm in arms]
    copies = [f"{sum(map(copies_our_text, replies))} of {len(replies)}" for replies in long_replies]
    rows.insert(-1, ["of those, replies that copy the proxy's text", *copies])
    replies: dict[str, list[object]] = {arm: [] for arm in arms}
    for result in results:
        if result["case"] == short:
            replies[result["arm"]].append((result["seed"], result["text"], result["calls"]))
    same = [f"{sum(reply in replies[ALONE] for reply in replies[arm])} of {len(replies[arm])}" for arm in arms]
    rows.append(["its reply is the same as alone", *same])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(verdicts: list[str]) -> str:
    if not verdicts:
        return "-"
    low, high = interval(verdicts.count("right"), len(verdicts))
    as_text = f", and {verdicts.count('tags')} left as text" if "tags" in verdicts else ""
    return f"{verdicts.count('right')} of {len(verdicts)} ({low:.0%} to {high:.0%}){as_text}"


def kept_results(options: argparse.Namespace) -> list[Json]:
    lines = options.results.read_text(encoding="utf-8").splitlines() if options.results.exists() else []
    results = map(json.loads, filter(str.strip, lines))
    return [result for result in results if (result["model"], result["window"]) == (options.model, options.window)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model", description=__doc__)
    parser.add_argument("--upstream", type=parse_upstream, default="127.0.0.1:11434", help="Ollama or llama-server")
    parser.add_argument("--model", required=True)
    parser.add_argument("--window", type=int, default=8192, help="for llama-server, the size of its slot")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--results", type=Path, default=Path("model-results.jsonl"), help="a run resumes from this")
    parser.add_argument(
        "--beside", nargs=2, action="append", default=[], metavar=("NAME", "URL"), help="a further proxy"
    )
    options = parser.parse_args(arguments)
    results = kept_results(options)
    with proxy(options.upstream) as ours:
        try:
            asyncio.run(run(options, {ALONE: options.upstream, "proxy": ours.url} | dict(options.beside), results))
        except (ProxyError, aiohttp.ClientError) as error:
            sys.exit(f"{error}\nThe results so far are in {options.results}; the same command goes on from there.")
    print(table(kept_results(options), options.window))


if __name__ == "__main__":
    main()
