"""Runs a few agent tasks on a model and judges what it does."""

import json
from collections.abc import Callable
from contextlib import aclosing

from versus_proxy.chat import Call, Chat, ProxyError, call_arguments, tool_name
from versus_proxy.chat.events import Event, joined
from versus_proxy.diagnose.probe_tasks import SYSTEM, TASKS, TOOLS, Task
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.guard import Guard
from versus_proxy.guard.model import Model
from versus_proxy.guard.upstream import UnreadableCallError, Upstream, UpstreamError
from versus_proxy.settings import Policy
from versus_proxy.state.format import Evidence, Verdict
from versus_proxy.turn.cycles import CycleDetector

# Room to think before one short call.
REPLY_TOKENS = 1500
EXCERPT = 100


async def probe(guard: Guard[Upstream], name: str, progress: Callable[[str], object] = str) -> Verdict:
    # The model's samplers apply, but not a project's tool rules.
    guard = guard.with_settings(**dict(Policy()))
    model = await guard.local_model(name)
    evidence = []
    for number, task in enumerate(TASKS, 1):
        progress(f"Task {number} of {len(TASKS)}: {task.name}")
        evidence.append(await _run(guard.upstream, await _request(guard, model, task), task))
    results = {one.result for one in evidence}
    if "repeated" in results:
        return Verdict(model.name, model.digest, "collapsed", evidence)
    return Verdict(model.name, model.digest, "capable" if results == {"right"} else "unreliable", evidence)


async def _request(guard: Guard[Upstream], model: Model, task: Task) -> Chat:
    # Ollama refuses tools for a model that can't call them, and a collapse would go unseen.
    system, tools = (SYSTEM, TOOLS) if "tools" in model.capabilities else (SYSTEM + json.dumps(TOOLS), [])
    messages = [{"role": "system", "content": system}, *task.messages]
    options = {"num_predict": REPLY_TOKENS, "seed": 1}
    chat = Chat({"model": model.name, "messages": messages, "tools": tools, "options": options})
    decision = await guard.fit(chat)
    if not isinstance(decision, Fitted) or decision.cuts:
        raise ProxyError(f"a window of {decision.window.tokens:,} is too small for the probe; try --context-length 8k")
    return decision.outgoing()


async def _run(upstream: Upstream, chat: Chat, task: Task) -> Evidence:
    # No task asks for a table or for data, so any cycle is a collapse.
    detector = CycleDetector(quick=True)
    reply: list[Event] = []
    text = ""
    try:
        async with aclosing(upstream.generate(chat)) as stream:
            async for events in stream:
                reply += events
                said = joined(events)
                text += said.thinking + said.text
                if detector.feed(said.thinking + said.text):
                    return Evidence(task.name, "repeated", f"kept repeating: {text[-EXCERPT:]!r}")
    except UpstreamError as error:
        # A model that can't be run has shown nothing.
        if not reply and not isinstance(error, UnreadableCallError):
            raise
        return Evidence(task.name, "wrong", f"Ollama could not read its reply: {error.message[:EXCERPT]}")
    whole = joined(reply)
    if not whole.finished:
        raise ProxyError("Ollama ended the reply without finishing it")
    return _judge(task, whole.calls, text)


def _judge(task: Task, calls: list[Call], text: str) -> Evidence:
    for call in calls:
        given = call_arguments(call)
        if tool_name(call) == task.tool and all(part in str(given.get(key)) for key, part in task.arguments.items()):
            return Evidence(task.name, "right", f"called {_shown(call)}")
    did = f"called {_shown(calls[0])}" if calls else f"called nothing and said {text[-EXCERPT:]!r}"
    return Evidence(task.name, "wrong", f"{did}; wanted {task.tool} with {json.dumps(task.arguments)}")


def _shown(call: Call) -> str:
    return f"{tool_name(call)} with {json.dumps(call_arguments(call))[:EXCERPT]}"
