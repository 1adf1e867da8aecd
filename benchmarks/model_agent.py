"""A plain agent: it sends its whole history on each step, and runs the model's calls in a scratch folder."""

import asyncio
import json
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.model_tasks import Task
from benchmarks.model_tools import TOOLS, use_tool
from tests.conversations import tool_round
from versus_proxy.chat import Json, ProxyError
from versus_proxy.guard.budget import DEFAULT_RESERVE

SYSTEM = "You are an agent who works with tools. Make one tool call in each reply, until the work is done."
GO_ON = "The work is not done yet. Go on."
MOST_NUDGES = 2
SPARE_STEPS = 4
# Set for all, since Ollama's OpenAI route has other defaults than its own.
SAMPLERS = {"temperature": 0.6, "top_p": 0.95}


@dataclass(frozen=True)
class Arm:
    """One way to the model."""

    # One that ends in /v1 is spoken to as OpenAI is, and any other as Ollama.
    url: str
    window: int


@dataclass(frozen=True)
class Agent:
    session: aiohttp.ClientSession
    model: str
    arm: Arm
    longest_reply: int

    @classmethod
    def for_window(cls, session: aiohttp.ClientSession, model: str, arm: Arm, window: int) -> "Agent":
        return cls(session, model, arm, min(window // 4, DEFAULT_RESERVE))

    async def work(self, task: Task, folder: Path, given_steps: int) -> list[Json]:
        """Work until the task is solved, the steps are used up or the model has given up. Return the history."""
        for name, text in task.files.items():
            (folder / name).write_text(text)
        history: list[Json] = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task.request}]
        for number, (name, arguments) in enumerate(task.solution[:given_steps]):
            history += tool_round(number, use_tool(folder, name, arguments), name, arguments)
        nudges = 0
        for step in range(given_steps, len(task.solution) + SPARE_STEPS):
            # One seed would open every reply with the same random draw. Every arm gets the same ones.
            seed = zlib.crc32(f"{task.request} {task.files} {step}".encode()) >> 1
            text, calls = await self._ask(history, seed)
            calls = [{"id": f"call_{step}_{number}", "function": call} for number, call in enumerate(calls)]
            history.append(text | {"role": "assistant"} | ({"tool_calls": calls} if calls else {}))
            for call in calls:
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                result = await asyncio.to_thread(use_tool, folder, name, arguments)
                history.append({"role": "tool", "content": result, "tool_call_id": call["id"]})
            nudges += not calls
            if await asyncio.to_thread(task.is_solved, folder) or nudges > MOST_NUDGES:
                break
            if not calls:
                history.append({"role": "user", "content": GO_ON})
        return history

    async def _ask(self, history: list[Json], seed: int) -> tuple[Json, list[Json]]:
        """Return the reply's texts, and its calls. An error that this turn caused counts as an empty reply."""
        status, reply = await self._post(history, seed, self.longest_reply)
        # A parser's error is a 500, and so is a lack of memory. Only the second also fails a greeting.
        if status != 200 and (await self._post([{"role": "user", "content": "Hi"}], seed, 1))[0] != 200:
            raise ProxyError(f"{self.arm.url} answered {status}: {reply}")
        answer = json.loads(reply) if status == 200 else {}
        message = answer["choices"][0]["message"] if "choices" in answer else answer.get("message", {})
        texts = {"content": message.get("content") or ""}
        if thought := message.get("thinking") or message.get("reasoning") or message.get("reasoning_content"):
            texts["thinking"] = thought
        return texts, [_with_arguments_read(call["function"]) for call in message.get("tool_calls") or ()]

    async def _post(self, history: list[Json], seed: int, most_tokens: int) -> tuple[int, str]:
        body: Json = {"model": self.model, "tools": TOOLS, "stream": False}
        if self.arm.url.endswith("/v1"):
            route = "/chat/completions"
            body |= {"messages": list(map(_for_openai, history)), "max_tokens": most_tokens, "seed": seed}
            body |= SAMPLERS
        else:
            route = "/api/chat"
            limits = {"num_ctx": self.arm.window, "num_predict": most_tokens}
            body |= {"messages": history, "options": SAMPLERS | limits | {"seed": seed}}
        async with self.session.post(self.arm.url + route, json=body) as response:
            return response.status, await response.text()


def _with_arguments_read(call: Json) -> Json:
    arguments = call.get("arguments")
    with suppress(TypeError, ValueError):
        arguments = json.loads(arguments)  # type: ignore[arg-type]
    return {"name": call["name"], "arguments": arguments if isinstance(arguments, dict) else {}}


def _for_openai(message: Json) -> Json:
    written = {name: value for name, value in message.items() if name != "thinking"}
    if "thinking" in message:
        written |= dict.fromkeys(("reasoning", "reasoning_content"), message["thinking"])
    if "tool_calls" in message:
        written["tool_calls"] = [
            call | {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for call in message["tool_calls"]
            for name, arguments in [(call["function"]["name"], call["function"]["arguments"])]
        ]
    return written
