"""Habits of a client that cost time, with the fix for each."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from versus_proxy.upstream.model import Model

Sign = Literal["summary asked", "compacted", "system prompt", "tools", "history", "reloaded", "side request"]
FlagKind = Literal["compacting", "changing_prefix", "reloading", "side_requests"]

# Summaries are judged over more turns than the rest, since even a few are too many.
TURNS_FOR_SUMMARIES = 40
TURNS_FOR_THE_REST = 10
TOO_OFTEN = 3
# Ollama gives these one slot whatever it is told, as it does hybrid models. From 0.30 it keeps prompts in main memory.
ONE_SLOT = ("qwen35", "qwen3vl", "qwen3next", "mllama")

_PREFIX_FIXES: dict[Sign, str] = {
    "system prompt": "Take whatever changes, such as the time or a list of open files, out of the system prompt.",
    "tools": "Keep the list of tools and its order the same. Turn off an MCP server that comes and goes.",
    "history": "Have the client only add to its history: turn off its own pruning, and let the proxy trim.",
}


@dataclass(frozen=True, slots=True)
class Flag:
    kind: FlagKind
    message: str
    fix: str


class Signs:
    """Remembers what was seen on the last turns of one conversation. A flag goes when its signs have passed."""

    def __init__(self) -> None:
        self._turns: deque[frozenset[Sign]] = deque(maxlen=TURNS_FOR_SUMMARIES)
        self._changed_options: list[str] = []
        self._slots_would_help = False

    def add(self, signs: Iterable[Sign], changed_options: list[str], model: Model) -> None:
        self._slots_would_help = not (
            model.features.llama_server or model.hybrid or model.architecture.startswith(ONE_SLOT)
        )
        self._turns.append(frozenset(signs))
        self._changed_options = changed_options or self._changed_options

    def flags(self) -> list[Flag]:
        ever = Counter(sign for turn in self._turns for sign in turn)
        recent = list(self._turns)[-TURNS_FOR_THE_REST:]
        lately = Counter(sign for turn in recent for sign in turn)
        flags = []
        summaries = max(ever["compacted"], ever["summary asked"])
        if summaries >= TOO_OFTEN:
            flags.append(_compacting(summaries, len(self._turns)))
        part = max(_PREFIX_FIXES, key=lambda part: lately[part])
        if lately[part] >= TOO_OFTEN:
            flags.append(_changing_prefix(part, lately[part], len(recent)))
        if lately["reloaded"] >= TOO_OFTEN:
            flags.append(_reloading(self._changed_options, lately["reloaded"], len(recent)))
        if lately["side request"] >= TOO_OFTEN:
            flags.append(_side_requests(lately["side request"], len(recent), self._slots_would_help))
        return flags


def _compacting(times: int, turns: int) -> Flag:
    return Flag(
        "compacting",
        f"The client compacts again and again: {times} times in the last {turns} requests.",
        "Let the proxy trim in its place, with `versus-proxy setup CLIENT --managed`, or raise --context-length.",
    )


def _changing_prefix(part: Sign, times: int, turns: int) -> Flag:
    return Flag(
        "changing_prefix",
        f"The start of the prompt keeps changing: the {part} changed on {times} of the last {turns} requests, "
        "and Ollama read all after it again.",
        _PREFIX_FIXES[part],
    )


def _reloading(options: list[str], times: int, turns: int) -> Flag:
    fix = "Send the same options from every client of this model"
    droppable = ", ".join(f'"{option}"' for option in options if option != "shift")
    return Flag(
        "reloading",
        f"A change of {' and '.join(options)} made Ollama reload the model on {times} of the last {turns} requests.",
        f"{fix}, or put drop_options = [{droppable}] in its settings." if droppable else f"{fix}.",
    )


def _side_requests(times: int, turns: int, slots_would_help: bool) -> Flag:
    fix = "Turn them off, as `versus-proxy setup CLIENT` does, or give the client's small tasks to another model"
    return Flag(
        "side_requests",
        f"Side requests, such as for a title, took the model's cache before {times} of the last {turns} requests.",
        f"{fix}. OLLAMA_NUM_PARALLEL=2 also helps, at twice the cache's memory." if slots_would_help else f"{fix}.",
    )
