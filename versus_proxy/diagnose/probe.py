"""Runs a few agent tasks on a model and judges what it does."""

import json
from collections.abc import Callable
from contextlib import aclosing

from versus_proxy.chat import Chat, Json, ProxyError, call_arguments, tool_name
from versus_proxy.diagnose.probe_tasks import SYSTEM, TASKS, TOOLS, Task
from versus_proxy.diagnose.verdicts import Evidence, Verdict
from versus_proxy.dialects.chunks import merge_chunks
from versus_proxy.guard.collapse import CollapseDetector
from versus_proxy.guard.fit import fit
from versus_proxy.guard.model import Model
from versus_proxy.ollama.client import Ollama, OllamaError
from versus_proxy.ollama.gauge import Gauge
from versus_proxy.settings import Policy

# Room to think before one short call.
REPLY_TOKENS = 1500
EXCERPT = 100


async def probe(ollama: Ollama, gauge: Gauge, name: str, progress: Callable[[str], object] = str) -> Verdict:
    model = await gauge.local_model(ollama, name)
    evidence = []
    for number, task in enumerate(TASKS, 1):
        progress(f"Task {number} of {len(TASKS)}: {task.name}")
        evidence.append(await _run(ollama, await _request(ollama, gauge, model, task), task))
    results = {one.result for one in evidence}
    if "repeated" in results:
        return Verdict(model.name, model.digest, "collapsed", evidence)
    return Verdict(model.name, model.digest, "capable" if results == {"right"} else "unreliable", evidence)


async def _request(ollama: Ollama, gauge: Gauge, model: Model, task: Task) -> Chat:
    # Ollama refuses tools for a model that can't call them, and a collapse would go unseen.
    system, tools = (SYSTEM, TOOLS) if "tools" in model.capabilities else (SYSTEM + json.dumps(TOOLS), [])
    messages = [{"role": "system", "content": system}, *task.messages]
    options = {"num_predict": REPLY_TOKENS, "seed": 1}
    chat = Chat({"model": model.name, "messages": messages, "tools": tools, "options": options})
    # The model's samplers apply, but not a project's tool rules.
    policy = Policy()
    prepared = await gauge.prepare(ollama, await gauge.shaped(chat, model, policy), model, policy)
    decision = await fit(prepared.chat, prepared.meter, prepared.window, policy)
    if decision.action != "pass":
        raise ProxyError(f"a window of {prepared.window.tokens:,} is too small for the probe; try --context-length 8k")
    return decision.outgoing()


async def _run(ollama: Ollama, chat: Chat, task: Task) -> Evidence:
    # No task asks for a table or for data, so any cycle is a collapse.
    detector, chunks, text = CollapseDetector(prose_only=False), list[Json](), ""
    try:
        async with aclosing(ollama.stream(chat)) as stream:
            async for chunk in stream:
                chunks.append(chunk)
                said = "".join(chunk.get("message", {}).get(key, "") for key in ("thinking", "content"))
                text += said
                if detector.feed(said):
                    return Evidence(task.name, "repeated", f"kept repeating: {text[-EXCERPT:]!r}")
    except OllamaError as error:
        # A model that can't be run has shown nothing.
        if not chunks and "pars" not in error.message:
            raise
        return Evidence(task.name, "wrong", f"Ollama could not read its reply: {error.message[:EXCERPT]}")
    if not (chunks and chunks[-1].get("done")):
        raise ProxyError("Ollama ended the reply without finishing it")
    return _judge(task, merge_chunks(chunks)["message"].get("tool_calls") or [], text)


def _judge(task: Task, calls: list[Json], text: str) -> Evidence:
    for call in calls:
        given = call_arguments(call)
        if tool_name(call) == task.tool and all(part in str(given.get(key)) for key, part in task.arguments.items()):
            return Evidence(task.name, "right", f"called {_shown(call)}")
    did = f"called {_shown(calls[0])}" if calls else f"called nothing and said {text[-EXCERPT:]!r}"
    return Evidence(task.name, "wrong", f"{did}; wanted {task.tool} with {json.dumps(task.arguments)}")


def _shown(call: Json) -> str:
    return f"{tool_name(call)} with {json.dumps(call_arguments(call))[:EXCERPT]}"
