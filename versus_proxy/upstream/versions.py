"""What each version of Ollama can do."""

import re
from functools import lru_cache

from versus_proxy.upstream.model import Features

FIRST_TO_REPORT_WINDOW = (0, 10)
FIRST_WITH_TRUNCATE = (0, 12, 6)
FIRST_WITH_LLAMA_SERVER = (0, 30)
FIRST_TO_FORMAT_WITHOUT_THINKING = (0, 31, 2)
FIRST_TO_WRITE_LONE_THOUGHTS = (0, 32, 1)
FIRST_WITH_SEARCH = {"openai-responses": (0, 32, 10)}


def numbers_in(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


@lru_cache
def features_of(version: str) -> Features:
    numbers = numbers_in(version)
    if not any(numbers):
        # A build from source calls itself 0.0.0, and is most likely recent.
        return Features()
    return Features(
        reports_window=numbers >= FIRST_TO_REPORT_WINDOW,
        llama_server=numbers >= FIRST_WITH_LLAMA_SERVER,
        formats_without_thinking=numbers >= FIRST_TO_FORMAT_WITHOUT_THINKING,
        writes_lone_thoughts=numbers >= FIRST_TO_WRITE_LONE_THOUGHTS,
        no_search_in=frozenset(dialect for dialect, first in FIRST_WITH_SEARCH.items() if numbers < first),
    )


def clips_long_prompts(version: str) -> bool:
    """True for an Ollama that ignores `truncate: false`."""
    numbers = numbers_in(version)
    return any(numbers) and numbers < FIRST_WITH_TRUNCATE
