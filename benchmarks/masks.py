"""What masking costs, and how long it keeps other threads waiting: python -m benchmarks.masks"""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.conversations import code
from versus_proxy.recording.secrets import Secrets, SlowMaskError

USUAL = [r"\bsk-[a-z0-9]+\b", r"(?<=password=)\S+"]
SIZES = (50_000, 500_000, 5_000_000)
TICK = 0.001


def source(size: int) -> str:
    return (code(2000) * (size // 2000))[:size]


def json_in_json_cut_off(size: int) -> str:
    return json.dumps({"result": json.dumps([{"key": f"value {n}"} for n in range(size // 20)])})[:size]


def quotes(size: int) -> str:
    return '"\\' * (size // 2)


def one_word(size: int) -> str:
    return "a" * size + " @ .com"


CASES: list[tuple[Callable[[int], str], list[str]]] = [
    (source, USUAL),
    (json_in_json_cut_off, USUAL),
    (quotes, USUAL),
    # Quadratic by its own nature, so it meets the time limit.
    (one_word, [r"[\w.]+@\w+\.com"]),
]


def processor_seconds(text: str, patterns: list[str]) -> float:
    started = time.thread_time()
    with suppress(SlowMaskError):
        Secrets(patterns).text(text)
    return time.thread_time() - started


def measure(text: str, patterns: list[str]) -> str:
    longest_wait = 0.0
    with ThreadPoolExecutor(1) as thread:
        last_tick = time.perf_counter()
        masking = thread.submit(processor_seconds, text, patterns)
        finished = False
        while not finished:
            finished = masking.done()
            time.sleep(TICK)
            now = time.perf_counter()
            longest_wait = max(longest_wait, now - last_tick)
            last_tick = now
    return f"{masking.result() * 1000:8.0f} ms of CPU; another thread waited at most {longest_wait * 1000:.0f} ms"


def main() -> None:
    for make, patterns in CASES:
        for size in SIZES:
            print(f"{make.__name__:<22}{size:>10,} characters {measure(make(size), patterns)}", flush=True)


if __name__ == "__main__":
    main()
