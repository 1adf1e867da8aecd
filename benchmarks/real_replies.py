"""Sends each reply of real conversations through a turn, and counts those that it changes or asks for again.

Run it with `python -m benchmarks.real_replies PATH...`. It needs no running Ollama. README.md has the method.
"""

import asyncio
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import click

from benchmarks.trim import load
from tests.scripted import ScriptedUpstream, guard_over
from tests.upstreams import last, piece
from versus_proxy.chat import Chat, Json, Message, ProxyError, call_arguments, tool_name
from versus_proxy.chat.events import joined
from versus_proxy.chat.messages import MARKER_START
from versus_proxy.guard.trimming import WORDS_CUT
from versus_proxy.history.files import effect_of
from versus_proxy.settings.values import parse_size
from versus_proxy.turn.turn import Turn

CHUNK_LENGTH = 4
TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def tools_used_in(messages: list[Message]) -> list[Json]:
    """The logs hold no schemas. An argument has the types that it was given, and is required if it always was."""
    uses: defaultdict[str, list[Json]] = defaultdict(list)
    for message in messages:
        for call in message.get("tool_calls", ()):
            uses[tool_name(call)].append(call_arguments(call))
    return [{"type": "function", "function": {"name": name, "parameters": schema_of(uses[name])}} for name in uses]


def schema_of(uses: list[Json]) -> Json:
    types: defaultdict[str, set[str]] = defaultdict(set)
    for arguments in uses:
        for name, value in arguments.items():
            types[name].add(TYPES.get(type(value), "null"))
    required = [name for name in types if all(name in arguments for arguments in uses)]
    return {"required": required, "properties": {name: {"type": sorted(types[name])} for name in types}}


def in_chunks(reply: Message) -> list[Json]:
    def parts(text: str) -> list[str]:
        return [text[at : at + CHUNK_LENGTH] for at in range(0, len(text), CHUNK_LENGTH)]

    thinking = [piece(thinking=part) for part in parts(reply.get("thinking", ""))]
    calls = [piece(tool_calls=[call]) for call in reply.get("tool_calls", ())]
    return [*thinking, *map(piece, parts(reply.get("content", ""))), *calls, last(prompt_tokens=0)]


async def outcomes(messages: list[Message], window: int, folder: Path) -> Counter[str]:
    tools = tools_used_in(messages)
    upstream = ScriptedUpstream(window=window, parser="qwen3.5", trained=window)
    counts = Counter[str]()
    for position, reply in enumerate(messages):
        if reply.get("role") != "assistant" or not (reply.get("content", "").strip() or reply.get("tool_calls")):
            continue
        upstream.replies = [in_chunks(reply)] * 3
        upstream.generated.clear()
        upstream.rendered.clear()
        chat = Chat({"model": "any", "messages": messages[:position], "tools": tools})
        turn = Turn(guard_over(upstream, folder), chat)
        try:
            said = joined([event async for events in turn.run() for event in events])
        except ProxyError:
            counts["requests refused"] += 1
            continue
        counts["replies"] += 1
        counts["after a trim"] += turn.decisions[0].action == "trim"
        counts["asked for again"] += len(turn.outcomes) > 1
        text, notice, _ = said.text.partition(f"{MARKER_START} {WORDS_CUT}")
        counts["told of cut words"] += bool(notice)
        counts["text changed"] += (text.removesuffix("\n\n") if notice else text) != reply.get("content", "")
        counts["calls changed"] += said.calls != reply.get("tool_calls", [])
        effects = [effect_of(tool_name(call), call_arguments(call)) for call in said.calls]
        counts["with a whole file"] += any(effect.replaced for effect in effects)
        counts["with an edit"] += any(effect.old_text for effect in effects)
        counts.update({repair.kind for repair in turn.repairs if repair not in turn.decisions[0].request.repairs})
    return counts


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--window", type=parse_size, default="4096k", help="[default: so large that nothing is trimmed]")
def main(paths: tuple[Path, ...], window: int) -> None:
    """The paths are those that `benchmarks.trim` takes."""
    total = Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            total.update(asyncio.run(outcomes(load(path)[0].messages, window, Path(folder))))
    for what, count in total.items():
        print(f"{what:<20}{count:>8,}")


if __name__ == "__main__":
    main()
