"""What the status page costs a chat, on the reply's path and after it, and whether its memory stays flat.

python -m benchmarks.status
"""

import asyncio
import gc
import os
import statistics
import tempfile
import time
import tracemalloc
from itertools import count
from pathlib import Path

from tests.conversations import TOOLS, chat, history
from tests.scripted import ScriptedUpstream, guard_over
from tests.upstreams import last, piece
from versus_proxy.chat import Chat
from versus_proxy.exchange import Exchange
from versus_proxy.history.callers import origin_of
from versus_proxy.server.log import make_logger
from versus_proxy.settings import Settings
from versus_proxy.state import StateFolder
from versus_proxy.status.board import Board
from versus_proxy.turn.turn import Turn

WINDOW = 32768
REPEATS = 9
TURNS_A_CONVERSATION = 5
NUMBERS = count(1)
SETTINGS = Settings()


async def finished(messages, folder, window=WINDOW):
    guard = guard_over(ScriptedUpstream([piece("Hi"), last(window // 2)], window=window), folder)
    turn = Turn(guard, Chat(chat("fake", messages, tools=TOOLS)))
    async for _ in turn.run():
        pass
    return Exchange(
        dialect="ollama",
        origin=origin_of({}, turn.chat),
        model="fake",
        chat=turn.chat,
        decisions=turn.decisions,
        outcomes=turn.outcomes,
        status=200,
        ending="done",
    )


async def cpu_times(board, folder):
    for rounds in (9, 99, 999, 9999):
        exchange = await finished(history(rounds, 200), folder)
        on_path = []
        after = []
        for _ in range(REPEATS):
            started = time.process_time()
            board.observe(exchange, next(NUMBERS), SETTINGS)
            observed = time.process_time()
            await board.feed.snapshot()
            on_path.append(observed - started)
            after.append(time.process_time() - observed)
        print(
            f"{2 * rounds + 2:>6,} messages: {statistics.median(on_path) * 1000:.2f} ms of CPU on the reply's path, "
            f"{statistics.median(after) * 1000:.1f} ms after it"
        )


async def memory(board, folder):
    tracemalloc.start()
    for number in range(1, 12_001):
        seed, turn = divmod(number, TURNS_A_CONVERSATION)
        board.observe(await finished(history(6 + turn, 150, seed), folder, window=2048), next(NUMBERS), SETTINGS)
        if number % 100 == 0:
            await board.feed.snapshot()
        if number % 1000 == 0:
            gc.collect()
            print(f"after {number:,} chats: {tracemalloc.get_traced_memory()[0] / 2**20:.2f} MiB held")


async def main():
    with tempfile.TemporaryDirectory() as scratch, Path(os.devnull).open("w") as nowhere:
        log = make_logger("text", nowhere)
        folder = Path(scratch)
        await cpu_times(Board(StateFolder(folder, log), log), folder)
        await memory(Board(StateFolder(folder, log), log), folder)


if __name__ == "__main__":
    asyncio.run(main())
