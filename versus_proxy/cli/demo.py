"""`versus-proxy demo`: a recorded conversation with Ollama alone, beside what the guard decides on it today."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import click

from versus_proxy.chat import Chat
from versus_proxy.cli.options import json_option
from versus_proxy.cli.report import plain, say, show_json, show_table
from versus_proxy.recording.format import Recording
from versus_proxy.recording.verify import Verifier
from versus_proxy.settings import Settings

FOLDER = Path(__file__).with_name("demo_recording")


@dataclass(frozen=True, slots=True)
class Side:
    tokens: int
    has_task: bool
    has_tools: bool
    outcome: str


@dataclass(frozen=True, slots=True)
class DemoTurn:
    turn: int
    window: int
    history_tokens: int
    alone: Side
    guarded: Side


async def demo_turns() -> AsyncIterator[DemoTurn]:
    recording = Recording(FOLDER)
    verifier = Verifier(recording, Settings())
    # Each turn was recorded twice under `observe`: for the prompt that Ollama made, and for its reply.
    records = list(recording)
    for turn, (rendering, run) in enumerate(zip(records[0::2], records[1::2], strict=True), 1):
        decision = (await verifier.decide(run, never_observe=True)).decision
        task = _task(decision.request.chat)
        prompt = json.loads(rendering.response.text)["_debug_info"]["rendered_template"]
        read = run.prompt_tokens or 0
        # Clipping keeps a tail, and the tools and the task are at the head.
        whole = read >= decision.sizer.counter.count_prompt(prompt)
        alone = Side(read, whole and task in prompt, whole, str(run.response.status))
        # A chat that passes is the very one that Ollama counted.
        passed = decision.action == "pass"
        guarded = Side(
            read if passed else decision.size.tokens,
            any(task in message.get("content", "") for message in decision.chat.messages),
            decision.chat.tools == decision.request.chat.tools,
            decision.action,
        )
        yield DemoTurn(turn, decision.window.tokens, read if passed else decision.untrimmed, alone, guarded)


def _task(chat: Chat) -> str:
    return next(message["content"] for message in chat.messages if message.get("role") == "user")


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """See what Ollama alone did with a long conversation, and what the proxy does. Needs no Ollama."""

    async def gather() -> list[DemoTurn]:
        return [turn async for turn in demo_turns()]

    def cells(side: Side) -> list[object]:
        lost = " and ".join(name for name, kept in (("task", side.has_task), ("tools", side.has_tools)) if not kept)
        return [side.tokens, plain(f"{side.outcome}, {f'{lost} LOST' if lost else 'task kept'}", "red" if lost else "")]

    turns = asyncio.run(gather())
    if as_json:
        return show_json(turns)
    say(f"An agent gets a task and reads one file a turn, in a window of {turns[0].window:,} tokens.\n")
    show_table(
        ["turn", "sent", "read", "Ollama alone", "read", "through versus-proxy"],
        ([turn.turn, turn.history_tokens, *cells(turn.alone), *cells(turn.guarded)] for turn in turns),
    )
    alone, guarded = (sum(not getattr(turn, side).has_task for turn in turns) for side in ("alone", "guarded"))
    say(f"\nOllama alone lost the task in {alone} of {len(turns)} turns. Through the proxy: {guarded}.")
    say("Ollama's side is a recording; the proxy's was decided just now. Next: versus-proxy doctor")
    return None
