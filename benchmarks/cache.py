"""How much Ollama reads again over a long conversation: python -m benchmarks.cache"""

import asyncio
import re
from os.path import commonprefix
from statistics import mean

from benchmarks.rig import client, lab, proxy, timed
from tests.conversations import TOOLS, agent_chat, chat, code, history
from versus_proxy.chat import Json
from versus_proxy.chat.messages import LOGBOOK_TAG
from versus_proxy.tokens.counter import TokenCounter
from versus_proxy.tokens.vocabulary import from_vocabulary
from versus_proxy.upstream.model import features_of

TURNS = 150


async def prompts(url: str, *, alone: bool = False) -> list[str]:
    rendered, gone = [], 0
    async with client() as session:
        for turn in range(1, TURNS + 1):
            body = agent_chat("caller", turn, _debug_render_only=True)
            if gone:
                # Ollama would drop these again, and take a minute a turn to find that out.
                del body["messages"][1 : 2 * gone]
            rendered.append((await timed(session, f"{url}/api/chat", body))[1]["_debug_info"]["rendered_template"])
            gone = max(0, int(re.findall(r"src/m(\d+)", rendered[-1])[0]) - 1) if alone else 0
    return rendered


def tokens_read(rendered: list[str], counter: TokenCounter) -> int:
    """With a perfect prefix cache: all that follows the first difference from the turn before."""
    pairs = zip(rendered, ["", *rendered], strict=False)
    return sum(counter.count(prompt[len(commonprefix([prompt, before])) :]) for prompt, before in pairs)  # noqa: RUF071


async def reading(window: int) -> None:
    with lab(window, "caller") as ollama, proxy(ollama.url) as guard:
        vocabulary = ollama.call("/api/show", {"model": "caller", "verbose": True})["model_info"]
        counter = from_vocabulary(vocabulary, llama_server=features_of(ollama.version_name).llama_server)
        guarded, alone = await prompts(guard.url), await prompts(ollama.url, alone=True)
    ours, theirs = tokens_read(guarded, counter), tokens_read(alone, counter)
    used = mean(counter.count(prompt) for prompt in guarded if LOGBOOK_TAG in prompt)
    budget = window - min(4096, window // 4)
    print(
        f"window {window}: {theirs:,} tokens read alone, {ours:,} through the proxy ({theirs / ours:.1f} times less); "
        f"{used / budget:.0%} of the budget in use"
    )


async def hybrid_reading(window: int = 32768, head: int = 12000) -> None:
    """By Ollama's own log: a history is loaded in one piece, and the next turn is trimmed."""

    def turn(rounds: int) -> Json:
        messages = [{"role": "system", "content": code(head, 99)}, *history(rounds)[1:]]
        return chat("hybrid", messages, tools=TOOLS, options={"num_predict": 4096, "stop": ["e", "a"]})

    with lab(window) as ollama:
        if not features_of(ollama.version_name).llama_server:
            return
        ollama.require("hybrid")
        with proxy(ollama.url, repair=False) as guard:
            async with client() as session:
                fixed = (await timed(session, f"{guard.url}/versus/count", turn(0)))[1]["prompt_tokens"]
                loaded = (await timed(session, f"{guard.url}/api/chat", turn(24)))[1]["prompt_eval_count"]
                await timed(session, f"{guard.url}/api/chat", turn(28))
                async with session.get(f"{guard.url}/versus/status") as status:
                    trimmed = (await status.json())["requests"][-1]["tokens"]
        *loading, after_trim = ollama.tokens_read()
    print(
        f"hybrid, a system prompt and tools of {fixed:,} tokens: loading {loaded:,} read {sum(loading):,}; "
        f"the trim to {trimmed:,} read {after_trim:,}"
    )


async def wall_time(window: int = 2048, turns: int = 30) -> None:
    with lab(window, "smollm") as ollama, proxy(ollama.url) as guard:
        async with client() as session:
            for seed, (name, url) in enumerate([("alone", ollama.url), ("through the proxy", guard.url)]):
                options = {"num_predict": 1}
                bodies = [agent_chat("smollm", turn, 100, options=options) for turn in range(1, turns + 1)]
                for body in bodies:
                    body["messages"][0] = {"role": "system", "content": f"{seed} keeps the two runs' caches apart."}
                seconds = sum([(await timed(session, f"{url}/api/chat", body))[0] for body in bodies])
                print(f"smollm, {turns} turns in a window of {window}, {name}: {seconds:.0f} s")


async def main() -> None:
    await reading(8192)
    await reading(65536)
    await hybrid_reading()
    await wall_time()


if __name__ == "__main__":
    asyncio.run(main())
