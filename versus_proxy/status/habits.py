"""Habits of a client that cost time, with the fix for each."""

from array import array
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from versus_proxy.chat import Chat
from versus_proxy.chat.messages import leading_system
from versus_proxy.guard.decisions import Fitted
from versus_proxy.history.keys import message_key, tools_key
from versus_proxy.settings.schema import RUNNER_OPTIONS
from versus_proxy.upstream.model import Model

Sign = Literal["summary asked", "compacted", "system prompt", "tools", "history", "reloaded", "side request"]
FlagKind = Literal["compacting", "changing_prefix", "reloading", "side_requests", "unused_tools", "long_thinking"]

# Summaries are judged over more turns than the rest, since even a few are too many.
TURNS_FOR_SUMMARIES = 40
TURNS_FOR_THE_REST = 10
TOO_OFTEN = 3
# The start of a prompt has changed if less than this share of the one before is left.
STEADY_SHARE = 0.5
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


@dataclass(frozen=True, slots=True)
class PromptHashes:
    """Enough of one request to tell what the next one changed, and none of its text."""

    system: int
    tools: int
    # For each message: its hash, and its length in characters.
    messages: "array[int]"
    lengths: "array[int]"
    # By name, all that makes Ollama reload the model.
    options: dict[str, int]

    @classmethod
    def of(cls, chat: Chat, fitted: Fitted) -> "PromptHashes":
        """Hash a request. Slow on a large chat."""
        messages = array("q", map(message_key, chat.messages))
        lengths = array("q", [len(message.get("content", "")) for message in chat.messages])
        options = {name: fitted.chat.options.get(name) for name in RUNNER_OPTIONS} | {"num_ctx": fitted.window.tokens}
        options["shift"] = fitted.chat.body.get("shift") if fitted.model.features.llama_server else None
        hashed = {name: hash(str(value)) for name, value in options.items()}
        system = hash(tuple(messages[: leading_system(chat.messages)]))
        return cls(system, tools_key(chat.tools), messages, lengths, hashed)

    def changed_part(self, before: "PromptHashes") -> Sign | None:
        if self.system != before.system:
            return "system prompt"
        if self.tools != before.tools:
            return "tools"
        pairs = zip(self.messages, before.messages, before.lengths, strict=False)
        kept = sum(length for _, _, length in takewhile(lambda pair: pair[0] == pair[1], pairs))
        return "history" if kept < sum(before.lengths) * STEADY_SHARE else None

    def changed_options(self, before: "PromptHashes") -> list[str]:
        return [name for name, value in self.options.items() if before.options[name] != value]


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
        f"A side request, such as for a title, came before {times} of the last {turns} requests. "
        "Each can take the model's cache.",
        f"{fix}. OLLAMA_NUM_PARALLEL=2 also helps, at twice the cache's memory." if slots_would_help else f"{fix}.",
    )
