"""Runs a few agent tasks on a model and judges what it does."""

import json
from collections.abc import Callable
from contextlib import aclosing
from typing import Literal

from versus_proxy.chat import Call, Chat, ProxyError, call_arguments, tool_name
from versus_proxy.chat.events import joined
from versus_proxy.diagnose.probe_tasks import SYSTEM, TASKS, TOOLS, Task
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.guard import Guard
from versus_proxy.settings import Policy
from versus_proxy.state.format import Evidence, Verdict
from versus_proxy.turn.turn import Turn
from versus_proxy.turn.watch.cycles import CycleDetector, Patience
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Upstream

# Room to think before one short call.
REPLY_TOKENS = 1500
EXCERPT = 100
# No task asks for repetition, and a turn would not stop it within so few tokens.
PATIENCE = Patience(rounds=1, least=1000, most=1000)


async def probe(guard: Guard[Upstream], name: str, progress: Callable[[str], object] = str) -> Verdict:
    """Judges what a client would get through the proxy, and counts the calls that needed its help."""
    # The model's samplers apply, but not a project's tool rules.
    guard = guard.with_settings(**dict(Policy(shrink_tools=False)))
    model = await guard.local_model(name)
    evidence = []
    attempts = []
    for number, task in enumerate(TASKS, 1):
        progress(f"Task {number} of {len(TASKS)}: {task.name}")
        turn = Turn(guard, await _request(guard, model, task))
        evidence.append(await _run(turn, task))
        attempts += turn.attempts
    calls = [was_sound for attempt in attempts for was_sound in attempt.gate.were_sound]
    return Verdict(model.name, model.digest, _verdict(evidence), evidence, len(calls), calls.count(False))


def _verdict(evidence: list[Evidence]) -> Literal["capable", "unreliable", "collapsed"]:
    results = {one.result for one in evidence}
    if "repeated" in results:
        return "collapsed"
    return "capable" if results == {"right"} else "unreliable"


async def _request(guard: Guard[Upstream], model: Model, task: Task) -> Chat:
    # Ollama refuses tools for a model that can't call them, and a collapse would go unseen.
    system, tools = (SYSTEM, TOOLS) if "tools" in model.capabilities else (SYSTEM + json.dumps(TOOLS), [])
    messages = [{"role": "system", "content": system}, *task.messages]
    options = {"num_predict": REPLY_TOKENS, "seed": 1}
    chat = Chat({"model": model.name, "messages": messages, "tools": tools, "options": options})
    decision = await guard.fit(chat)
    if not isinstance(decision, Fitted) or decision.cuts:
        raise ProxyError(f"a window of {decision.window.tokens:,} is too small for the probe; try --context-length 8k")
    return chat


async def _run(turn: Turn, task: Task) -> Evidence:
    detector = CycleDetector(PATIENCE)
    calls: list[Call] = []
    text = ""
    async with aclosing(turn.run()) as reply:
        async for events in reply:
            said = joined(events)
            calls += said.calls
            text += said.thinking + said.text
            if detector.feed(said.thinking + said.text) or turn.ending == "loop":
                return Evidence(task.name, "repeated", f"kept repeating: {text[-EXCERPT:]!r}")
    if turn.notices and not calls:
        return Evidence(task.name, "wrong", turn.notices[-1].partition(". ")[0])
    return _judge(task, calls, text)


def _judge(task: Task, calls: list[Call], text: str) -> Evidence:
    for call in calls:
        given = call_arguments(call)
        if tool_name(call) == task.tool and all(part in str(given.get(key)) for key, part in task.arguments.items()):
            return Evidence(task.name, "right", f"called {_shown(call)}")
    did = f"called {_shown(calls[0])}" if calls else f"called nothing and said {text[-EXCERPT:]!r}"
    return Evidence(task.name, "wrong", f"{did}; wanted {task.tool} with {json.dumps(task.arguments)}")


def _shown(call: Call) -> str:
    return f"{tool_name(call)} with {json.dumps(call_arguments(call))[:EXCERPT]}"
