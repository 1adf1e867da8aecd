"""The trim's processor time and memory on long and on odd histories: python -m benchmarks.trim_speed"""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

from benchmarks.trim import qwen_costs
from tests.conversations import SYSTEM, TASK, code, history, tool_round
from versus_proxy.chat import Json
from versus_proxy.history.steps import History
from versus_proxy.settings import Policy
from versus_proxy.trim import Frames, Limits, trim

RUNS = 3
MEGABYTE = 10**6
OPENING = [SYSTEM, TASK]


def edits(messages: int) -> list[Json]:
    """Reads and edits of twenty files, with a word from the user now and then."""
    made = list(OPENING)
    for number in range(messages // 6):
        path, text = f"src/m{number % 20}.py", code(600, number)
        change = {"path": path, "old": text[:400].rpartition("\n")[0], "new": code(100, -number)}
        made += tool_round(number, text, arguments={"path": path})
        made += tool_round(-number, "Done.", "edit", change)
        made += [{"role": "assistant", "content": "It is done."}, {"role": "user", "content": f"Now step {number}."}]
    return made


def commands(messages: int) -> list[Json]:
    """Each with a thought, as a local model works."""
    made = list(OPENING)
    for number in range(messages // 2):
        run = {"command": f"cd /app && python -m pytest tests/test_{number}.py -q 2>&1 | tail -20"}
        made += tool_round(number, code(300, number), "bash", run, thinking=code(100, -number))
    return made


def one_command(command: str) -> list[Json]:
    return [*OPENING, *tool_round(0, "", "bash", {"command": command}), *history(50)[2:]]


def one_result(megabytes: int) -> list[Json]:
    piece = code(2000)
    return [*OPENING, *tool_round(0, piece * (megabytes * MEGABYTE // len(piece))), *history(50)[2:]]


def reminders(size: int) -> list[Json]:
    block = "<system-reminder>Mind the style.</system-reminder>\n"
    return [*history(2), {"role": "user", "content": block * (size // len(block))}, *history(50)[2:]]


def parallel_calls(count: int) -> list[Json]:
    rounds = [tool_round(number, code(100, number), arguments={"text": code(100, number)}) for number in range(count)]
    calls = [call["tool_calls"][0] for call, _ in rounds]
    return [*OPENING, {"role": "assistant", "tool_calls": calls}, *(result for _, result in rounds), *history(50)[2:]]


HISTORIES: dict[str, Callable[[], list[Json]]] = {
    "2,000 messages of reads": partial(history, 999, 300),
    "20,000 messages of reads": partial(history, 9999, 300),
    "2,000 messages of edits": partial(edits, 2000),
    "20,000 messages of edits": partial(edits, 20000),
    "2,000 messages of commands": partial(commands, 2000),
    "30,000 redirects": partial(one_command, "echo x" + "".join(f" > f{number}" for number in range(30_000))),
    "One word of 10 MB": partial(one_command, "echo " + "x" * 10 * MEGABYTE),
    "A result of 5 MB": partial(one_result, 5),
    "A result of 50 MB": partial(one_result, 50),
    "0.25 MB of reminders": partial(reminders, 250_000),
    "2.5 MB of reminders": partial(reminders, 2_500_000),
    "500 parallel calls": partial(parallel_calls, 500),
    "5,000 parallel calls": partial(parallel_calls, 5000),
}


def read_and_trim(messages: list[Json]) -> None:
    trim(History(messages), qwen_costs(), Policy(), Frames(500, 500), Limits(28672, 32512))


def main() -> None:
    print("The texts are counted beforehand, as all but the newest are in a conversation.")
    for name, make in HISTORIES.items():
        run = partial(read_and_trim, make())
        run()
        seconds = []
        for _ in range(RUNS):
            started = time.process_time()
            run()
            seconds.append(time.process_time() - started)
        tracemalloc.start()
        run()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"{name:<28}{min(seconds) * 1000:>8,.0f} ms{peak / MEGABYTE:>8.1f} MB", flush=True)


if __name__ == "__main__":
    main()
