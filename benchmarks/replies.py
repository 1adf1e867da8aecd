"""What a client gets for replies that go wrong: from Ollama alone, through forge-guardrails, and through the proxy.

Run it with `python -m benchmarks.replies`. The second column needs `forge-proxy` on PATH.
"""

import asyncio
import shutil
from contextlib import ExitStack

import aiohttp

from benchmarks import rig
from tests.turn.cases import CASES, Case, text_and_calls

SECONDS_PER_CASE = 60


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
    return "text, no call" if text.strip() else "an empty reply"


def main() -> None:
    with rig.lab(4096) as ollama, ExitStack() as servers:
        urls = {f"Ollama {ollama.version_name} alone": ollama.url}
        if shutil.which("forge-proxy"):
            command = ["forge-proxy", f"--backend-url={ollama.url}", "--backend=openai"]
            urls["forge-guardrails"] = servers.enter_context(rig._server(command, {})).url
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
