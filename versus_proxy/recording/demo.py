"""A conversation that Ollama really ran with nothing guarding it, beside what today's guard does with it.

It was recorded under `observe`, each turn twice: for the prompt that Ollama made, and for its reply.
"""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from versus_proxy.chat import Chat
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
    records = list(recording)
    for turn, (rendering, run) in enumerate(zip(records[0::2], records[1::2], strict=True), 1):
        decision = (await verifier.decide(run, never_observe=True)).decision
        task = _task(decision.asked)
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
            decision.chat.tools == decision.asked.tools,
            decision.action,
        )
        yield DemoTurn(turn, decision.window.tokens, read if passed else decision.untrimmed, alone, guarded)


def _task(chat: Chat) -> str:
    return next(message["content"] for message in chat.messages if message.get("role") == "user")
