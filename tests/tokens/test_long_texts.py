"""Runs of one character, and texts that are counted in slices."""

import asyncio
import threading

import pytest

from tests.conversations import SYSTEM, TASK, chat, code, tool_round
from tests.fixtures import until
from versus_proxy.chat.threads import stopped_on_cancel
from versus_proxy.tokens import counter as counter_module
from versus_proxy.tokens.counter import SLICE_CHARACTERS, TokenCounter
from versus_proxy.tokens.vocabulary import from_vocabulary

TEST_RUN = "=" * 29 + " test session starts " + "=" * 30 + "\ntests/a.py " + "." * 41 + "F" + " " * 90 + "[100%]\n"
FAILURE = "_" * 33 + " test_total " + "_" * 34 + "\n" + "_ " * 40 + "\n|" + "-----|" * 6 + "\n" + "─" * 57 + "\n"


async def test_no_turn_is_lost_to_runs_that_ollamas_go_tokenizer_splits_otherwise(ollama, live_proxy):
    ollama.require("hybrid")
    proxy = await live_proxy()
    messages = [SYSTEM, TASK]
    for number in range(16):
        messages += tool_round(number, TEST_RUN + FAILURE + ("=" * 80 + "\n") * 30 + code(150, number))
        reply = await proxy.chat(chat("hybrid", messages, options={"num_predict": 1}))
        assert reply.status == 200 and proxy.log[-1]["tokens"] < 4096
        assert TASK["content"] in str(proxy.upstream.generations[-1])
    assert reply.action == "trim"


@pytest.mark.parametrize("model", ["caller", "llama3", "spm"])
def test_slices_add_up_to_the_whole(ollama, monkeypatch, model):
    counter = from_vocabulary(
        ollama.call("/api/show", {"model": model, "verbose": True})["model_info"], llama_server=True
    )
    text = "".join(f"{code(30, seed)}\nIt is the {seed}th 行.\n\n" for seed in range(300))
    monkeypatch.setattr(counter_module, "SLICE_CHARACTERS", 2000)
    assert counter.count(text) == counter.tokenize(text)


def test_no_slice_is_long_even_with_nowhere_to_split():
    lengths = []
    counter = TokenCounter("noting", lambda text: lengths.append(len(text)) or len(text))
    assert counter.count("x" * 1_000_000) == 1_000_000 and max(lengths) < SLICE_CHARACTERS + 10


async def test_counting_stops_when_its_request_is_cancelled():
    def tokenize(text):
        seen.append(text)
        cancelled.wait()
        return 1

    def count():
        try:
            TokenCounter("slow", tokenize).count("x" * 100 * SLICE_CHARACTERS)
        finally:
            ended.set()

    async def request():
        with stopped_on_cancel():
            await asyncio.to_thread(count)

    seen, cancelled, ended = [], threading.Event(), threading.Event()
    task = asyncio.create_task(request())
    await until(lambda: seen)
    task.cancel()
    await asyncio.wait([task])
    cancelled.set()
    await until(ended.is_set)
    assert len(seen) == 1
