"""Time and memory beside each server alone and, if it is on PATH, LiteLLM: python -m benchmarks.speed"""

import asyncio
import math
import random
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median, variance

from aiohttp import ClientSession

from benchmarks.large import large_bodies
from benchmarks.rig import Server, client, lab, litellm, proxy, show, timed
from benchmarks.stand_in import chunk_delays, stand_in
from tests.conversations import agent_chat, chat, code, history, say, tool
from tests.dialects import requests
from tests.lab import llama_server
from tests.lab.server import LabOllama
from versus_proxy.chat import Json

ONE_TOKEN = {"num_predict": 1}
SAMPLES = 100


def big_request(times: int, seed: int = 0) -> Json:
    """About 64k tokens with 60 tools, `times` over."""
    text = {"type": "string", "description": "What the argument means, in a short sentence."}
    tools = [tool(f"server{n % 6}_tool{n}", code(100, n), path=text, text=text, mode=text) for n in range(60 * times)]
    return chat("caller", history(80 * times, 600, seed), tools=tools, stream=True)


async def cached_turns(
    session: ClientSession, upstream: str, guard: Server, rival: Server | None = None, path: str = "/api/chat"
) -> None:
    for rounds in (0, 18, 42):
        body = agent_chat("llama3", rounds, options=ONE_TOKEN)
        if path != "/api/chat":
            body = requests.chat("llama3", rounds, max_tokens=1)
        routes = {"alone": (upstream + path, body), "proxy": (guard.url + path, body)}
        # Shuffled, so that neither keeps step with Ollama's garbage collector.
        runs = [random.Random(seed).sample([*routes] * SAMPLES, 2 * SAMPLES) for seed in range(2)]
        if rival:
            # Its prompt differs a little, so it has a run of its own in between.
            routes["LiteLLM"] = (f"{rival.url}/v1/chat/completions", requests.chat("llama3", rounds, max_tokens=1))
            runs.insert(1, ["LiteLLM"] * SAMPLES)
        seconds: dict[str, list[float]] = {route: [] for route in routes}
        for run in runs:
            for route in set(run):
                await timed(session, *routes[route])
            for route in run:
                await asyncio.sleep(0.05)
                seconds[route].append((await timed(session, *routes[route]))[0])
        alone = seconds.pop("alone")
        ratios = ", ".join(f"{route} {_ratio(times, alone)}" for route, times in seconds.items())
        added = (median(seconds["proxy"]) - median(alone)) * 1000
        _, reply = await timed(session, *routes["alone"])
        show(
            f"Cached turn, {reply.get('prompt_eval_count') or reply['usage']['prompt_tokens']:,} tokens",
            f"alone {mean(alone) * 1000:.0f} ms; {ratios}; the proxy adds {added:.1f} ms to the median",
        )


def _ratio(times: list[float], alone: list[float]) -> str:
    """Of the means, with its 95% interval."""
    error = math.sqrt(sum(variance(run) / len(run) for run in (times, alone)))
    return f"{mean(times) / mean(alone):.2f} ± {1.96 * error / mean(alone):.2f}"


async def overflowing_turn(session: ClientSession, ollama: LabOllama, guard: Server) -> None:
    await timed(session, f"{guard.url}/api/chat", say("hybrid", options=ONE_TOKEN))
    seconds = []
    for seed, url in enumerate([ollama.url, guard.url], 1):
        body = agent_chat("hybrid", 0, _debug_render_only=True) | {"messages": history(84, 600, seed)}
        seconds.append((await timed(session, f"{url}/api/chat", body))[0])
    alone, ours = seconds
    show(
        "53k tokens into 32k, until the prompt is ready",
        f"alone {alone:.1f} s, proxy {ours:.2f} s: {alone / ours:.0f} times",
    )


async def own_time(session: ClientSession, upstream: str, guard: Server) -> None:
    for times in (1, 10):
        body, added = big_request(times), []
        for turn in range(40):
            body["messages"][-1] |= {"content": code(600, 10**6 + turn)}
            direct, through = [(await timed(session, f"{url}/api/chat", body))[0] for url in (upstream, guard.url)]
            added.append(through - direct)
            await asyncio.sleep(0.1)
        show(f"Own time, {64 * times}k tokens and {60 * times} tools", f"{median(added) * 1000:.1f} ms median")


async def streaming(session: ClientSession, upstream: str, guard: Server) -> None:
    direct, through = [median(await chunk_delays(session, url)) for url in (upstream, guard.url)]
    show("Added delay per chunk", f"{(through - direct) * 1000:.2f} ms median")
    bodies = [big_request(1, seed) for seed in range(1, 11)]
    stream = asyncio.create_task(chunk_delays(session, guard.url))
    for body in bodies:
        await asyncio.sleep(0.1)
        await timed(session, f"{guard.url}/api/chat", body)
    show("Longest stall while new 64k requests are counted", f"{max(await stream) * 1000:.0f} ms")


async def memory(session: ClientSession, upstream: str, models: list[str]) -> None:
    async def gigabyte():
        for _ in range(1024):
            yield bytes(2**20)

    with proxy(upstream, "--context-length=32k") as guard:
        sizes = []
        for number in range(10_001):
            await timed(session, f"{guard.url}/api/chat", say("caller", code(200, number)))
            if number % 5000 == 0:
                sizes.append(f"{guard.megabytes:.0f}")
        show("Memory after 1, 5,000 and 10,000 requests", f"{', '.join(sizes)} MB")
        (await session.post(f"{guard.url}/api/blobs/x", data=gigabyte())).close()
        show("Memory after a 1 GB upload", f"{guard.megabytes:.0f} MB")
        sizes = []
        for _ in range(3):
            for model in models:
                await timed(session, f"{guard.url}/api/chat", say(model))
            sizes.append(f"{guard.megabytes:.0f}")
        show(f"Memory after each round of {len(models)} large vocabularies", f"{', '.join(sizes)} MB")


async def on_llama_server(session: ClientSession) -> None:
    if not (binary := llama_server.find_binary()):
        return
    print("llama-server")
    with (
        tempfile.TemporaryDirectory() as home,
        llama_server.LabLlamaServer.single(binary, Path(home), "llama3", window=32768) as server,
        proxy(server.url) as guard,
    ):
        await cached_turns(session, server.url, guard, path="/v1/chat/completions")


async def main() -> None:
    models = ["caller", "talker", "looper", "llama3", "hybrid"]
    async with client() as session:
        await on_llama_server(session)
        with lab(32768, *models) as ollama, ExitStack() as stack:
            print(f"Ollama {ollama.version_name}")
            with proxy(ollama.url) as guard, litellm(ollama.url, "llama3") as rival:
                await cached_turns(session, ollama.url, guard, rival)
                servers = {"proxy": guard, "LiteLLM": rival} if rival else {"proxy": guard}
                for name, server in servers.items():
                    show(f"Start and memory, {name}", f"{server.start_seconds:.2f} s, {server.megabytes:.0f} MB")
                await overflowing_turn(session, ollama, guard)
            ollama.call("/api/chat", chat("caller", []))
            upstream = stack.enter_context(stand_in(ollama.url, trained=2**20))
            with proxy(upstream, "--context-length=1m") as guard:
                await own_time(session, upstream, guard)
                await streaming(session, upstream, guard)
            await memory(session, upstream, models)
            await large_bodies(session, upstream)


if __name__ == "__main__":
    asyncio.run(main())
