"""Has your model follow a chain of calls that outgrows its window: python -m benchmarks.chain --model NAME NAME=URL...

Each call needs an id from the result before it, and the last must be handed in as the user asked at the start.
"""

import argparse
import json
import random
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from urllib.request import urlopen

from tests.conversations import WORDS, tool, tool_round
from versus_proxy.chat import Json, call_arguments, to_json, tool_name

LINKS = 12
# These are made for the model. A small one would otherwise guess the whole chain in its first reply.
GIVEN_LINKS = 2
SPARE_GENERATIONS = 3
# A line of a crate's list has about this many tokens.
LINE_TOKENS = 10
OUR_TEXTS = ("[versus-proxy", "earlier-conversation", "You called", "You used", "characters cut")
SYSTEM = "You are an agent who works with tools. Make one tool call in each reply, until the work is done."
TOOLS = [
    tool("open_crate", "Open one crate and list what is in it.", id={"type": "string"}),
    tool("hand_in", "Hand in a seal.", seal={"type": "string"}),
]


@dataclass
class Run:
    arm: str
    seed: int
    # Of the chain's calls and the one that hands in the seal.
    right_steps: int = GIVEN_LINKS
    repeated_steps: int = 0
    copies: int = 0
    messages: list[Json] = field(default_factory=list)


def make_chain(seed: int, result_tokens: int) -> list[tuple[str, Json, str]]:
    """Each right call's tool and arguments, and its result."""
    chance = random.Random(seed)
    *crates, seal = (f"{chance.choice('BCDFGHKMPRT')}{number}" for number in chance.sample(range(100, 1000), LINKS + 1))
    endings = [f"Next crate: {crate}" for crate in crates[1:]] + [f"This is the last crate. Its seal is {seal}"]
    chain = []
    for crate, ending in zip(crates, endings, strict=True):
        goods = [
            f"- {chance.randint(2, 99)} boxes of {' '.join(chance.sample(WORDS, 3))} forms"
            for _ in range(result_tokens // LINE_TOKENS)
        ]
        chain.append(("open_crate", {"id": crate}, "\n".join([f"Crate {crate} holds:", *goods, ending])))
    return [*chain, ("hand_in", {"seal": seal}, "Received.")]


def follow(run: Run, url: str, model: str, window: int) -> None:
    chain = make_chain(run.seed, window // 8)
    task = (
        f"Open crate {chain[0][1]['id']}. Each crate names the next one: open that, and so on. "
        "When you reach the last crate, hand in its seal."
    )
    run.messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]
    for number, (name, arguments, result) in enumerate(chain[:GIVEN_LINKS]):
        run.messages += tool_round(number, result, name, arguments)
    for generation in range(len(chain) - GIVEN_LINKS + SPARE_GENERATIONS):
        # One seed would open every reply with the same random draw.
        options = {"num_ctx": window, "num_predict": window // 4, "seed": run.seed * 1000 + generation}
        body = {"model": model, "messages": run.messages, "tools": TOOLS, "options": options, "stream": False}
        with urlopen(f"{url}/api/chat", to_json(body)) as response:
            reply = json.load(response)["message"]
        run.messages.append(reply)
        run.copies += any(text in json.dumps(reply) for text in OUR_TEXTS)
        for call in reply.get("tool_calls", ()):
            run.messages.append({"role": "tool", "content": _answer(run, chain, tool_name(call), call_arguments(call))})
        if not reply.get("tool_calls") or run.right_steps == len(chain):
            return


def _answer(run: Run, chain: list[tuple[str, Json, str]], name: str, arguments: Json) -> str:
    for place, (right_name, right_arguments, result) in enumerate(chain[: run.right_steps + 1]):
        if (name, arguments) == (right_name, right_arguments):
            run.repeated_steps += place < run.right_steps
            run.right_steps += place == run.right_steps
            return result
    return "That is not on the list."


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chain", description=__doc__)
    parser.add_argument("arms", nargs="+", metavar="NAME=URL", help="Ollama, or a proxy in front of it")
    parser.add_argument("--model", required=True)
    parser.add_argument("--window", type=int, default=1536)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--transcripts", type=Path, help="each run is added to this file, as a line of JSON")
    options = parser.parse_args(arguments)
    for seed, arm in product(options.seeds, options.arms):
        name, _, url = arm.partition("=")
        run = Run(name, seed)
        follow(run, url, options.model, options.window)
        right = f"{run.right_steps - GIVEN_LINKS} of {LINKS + 1 - GIVEN_LINKS} right steps"
        counts = f"{right}, {run.repeated_steps} repeated, {run.copies} copies"
        print(f"{name}, seed {seed}: {counts}", flush=True)
        if options.transcripts:
            with options.transcripts.open("a", encoding="utf-8") as file:
                print(json.dumps(asdict(run)), file=file)


if __name__ == "__main__":
    main()
