"""What a client gets for replies that go wrong: from Ollama alone, through forge-guardrails, and through the proxy.

Run it with `python -m benchmarks.replies`. The second column needs `forge-proxy` on PATH.
It also prints the CPU time that watching a good reply costs the proxy, and that `logprobs` costs Ollama.
"""

import argparse
import asyncio
import re
import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import psutil

from benchmarks import rig
from tests.conversations import say
from tests.lab.server import LabOllama
from tests.turn import helpers
from tests.turn.cases import CASES, Case, text_and_calls

SECONDS_PER_CASE = 60
CHUNKS = 20_000
TOKENS = 150


async def outcome(url: str, case: Case) -> str:
    timeout = aiohttp.ClientTimeout(total=SECONDS_PER_CASE)
    try:
        async with aiohttp.request("POST", f"{url}/v1/chat/completions", json=case.request(), timeout=timeout) as reply:
            if not reply.ok:
                return f"error {reply.status}"
            text, calls = text_and_calls(await reply.json())
    except TimeoutError:
        return "no reply"
    if calls:
        return "**the call**" if calls == case.right else "a wrong call"
    if text == "".join(case.pieces) and case.right == "unchanged":
        return "**the text**"
    if "[versus-proxy:" in text:
        return "**a notice**" if case.right in ("ask again", "no call") else "a notice"
    if case.name == "thinking-only" and not text.strip():
        return "**an empty reply**"
    return "text, no call" if text.strip() else "an empty reply"


async def watching_cost() -> float:
    """Milliseconds for each chunk of a good reply of prose and code, with no HTTP."""
    words = re.findall(r"\s*\S{1,4}", Path(argparse.__file__).read_text())[:CHUNKS]
    chunks = helpers.reply(*(helpers.raw(word, word) for word in words))
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        await helpers.run(Path(folder), helpers.task(), chunks, facts=helpers.OLD_OLLAMA)
        return (time.process_time() - started) * 1000 / len(chunks)


def logprobs_cost(ollama: LabOllama, model: str) -> float:
    """Milliseconds more for each token."""

    def seconds(logprobs: bool) -> float:
        before = ollama_seconds()
        ollama.call("/api/chat", say(model, logprobs=logprobs, options={"num_predict": TOKENS, "seed": 1}))
        return ollama_seconds() - before

    def ollama_seconds() -> float:
        times = [process.cpu_times() for process in psutil.Process().children(recursive=True)]
        return sum(one.user + one.system for one in times)

    ollama.require(model)
    # The first request loads the model.
    seconds(False)
    return statistics.median(seconds(True) - seconds(False) for _ in range(3)) * 1000 / TOKENS


def main() -> None:
    print(f"Watching a good reply: {asyncio.run(watching_cost()):.3f} ms a chunk")
    with rig.lab(4096) as ollama, ExitStack() as servers:
        for model in ("rambler", "hybrid"):
            print(f"logprobs on {model}: {logprobs_cost(ollama, model):.1f} ms a token", flush=True)
        urls = {f"Ollama {ollama.version_name} alone": ollama.url}
        if shutil.which("forge-proxy"):
            command = ["forge-proxy", f"--backend-url={ollama.url}", "--backend=openai"]
            urls["forge-guardrails"] = servers.enter_context(rig.server_from(command, {})).url
        urls["versus-proxy"] = servers.enter_context(rig.proxy(ollama.url)).url

        print(f"| Case | Parser | {' | '.join(urls)} |\n|---|---|{'---|' * len(urls)}")
        for case in CASES:
            case.add_to(ollama)
            outcomes = []
            for url in urls.values():
                outcomes.append(asyncio.run(outcome(url, case)))
                # A parser's error can leave the model's runner stuck, which must not count against the next column.
                ollama.restart()
            print(f"| {case.name} | {case.modelfile} | {' | '.join(outcomes)} |", flush=True)


if __name__ == "__main__":
    main()
