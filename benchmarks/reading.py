"""What Ollama really reads over a client's job, by its own log: python -m benchmarks.reading SENT.json...

Each file is one that tests/clients/test_job.py leaves. It needs Ollama 0.30 or later. README.md has the method.
"""

import asyncio
import json
from pathlib import Path

import aiohttp
import click

from benchmarks import rig
from benchmarks.trim import qwen_costs
from tests.fixtures import post
from versus_proxy.chat import Json
from versus_proxy.chat.messages import LOGBOOK_TAG

WINDOW = 32768


def new_tokens(bodies: list[Json]) -> int:
    """Each tool and each message once. The logbook only repeats what the model has had."""
    costs = qwen_costs()
    messages = {json.dumps(message): message for body in bodies for message in body["messages"]}
    tools = {tool["function"]["name"]: tool for body in reversed(bodies) for tool in body.get("tools", ())}
    own = [message for message in messages.values() if LOGBOOK_TAG not in message.get("content", "")]
    return costs.text(json.dumps(list(tools.values()))) + sum(map(costs.message, own))


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", type=click.Choice(["caller", "hybrid"]), default="caller", show_default=True)
def main(paths: tuple[Path, ...], model: str) -> None:
    for path in paths:
        bodies = json.loads(path.read_text())
        # Through a proxy, since that plants a hybrid model's checkpoints. It has nothing left to trim.
        with rig.lab(WINDOW) as ollama, rig.proxy(ollama.url, repair=False) as proxy:
            ollama.require(model)
            for body in bodies:
                request = body | {"model": model, "logprobs": False, "options": {"num_predict": 1}}
                asyncio.run(post(f"{proxy.url}/api/chat", request, timeout=aiohttp.ClientTimeout(total=None)))
            reads = ollama.tokens_read()
        if not reads:
            raise click.ClickException(f"Ollama {ollama.version_name} doesn't log what it reads")
        new = new_tokens(bodies)
        print(f"{path}: {len(bodies)} requests, {new:,} new, {sum(reads):,} read: {sum(reads) / new:.2f} times")
        print("  each:", *reads, flush=True)


if __name__ == "__main__":
    main()
