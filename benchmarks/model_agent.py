"""A plain agent: it sends its whole history on each step, and runs the model's calls in a scratch folder."""

import asyncio
import json
import os
import subprocess
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.model_tasks import Task
from tests.conversations import tool, tool_round
from versus_proxy.chat import Json, ProxyError
from versus_proxy.guard.budget import DEFAULT_RESERVE

SYSTEM = "You are an agent who works with tools. Make one tool call in each reply, until the work is done."
GO_ON = "The work is not done yet. Go on."
MOST_NUDGES = 2
SPARE_STEPS = 4
COMMAND_SECONDS = 20
# Set for all, since Ollama's OpenAI route has other defaults than its own.
SAMPLERS = {"temperature": 0.6, "top_p": 0.95}
_TEXT = {"type": "string"}
TOOLS = [
    tool("read_file", "Read a file.", path=_TEXT),
    tool("write_file", "Create a file.", path=_TEXT, content=_TEXT),
    tool("edit_file", "Replace the old text in a file.", path=_TEXT, old=_TEXT, new=_TEXT),
    tool("run", "Run a shell command.", command=_TEXT),
]


def use_tool(folder: Path, name: str, arguments: Json) -> str:
    try:
        if name == "run":
            return _run(folder, arguments["command"])
        path = (folder / arguments["path"]).resolve()
        if not path.is_relative_to(folder.resolve()):
            return "Error: that path is outside the project."
        if name == "read_file":
            return path.read_text()
        if name == "write_file":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(arguments["content"])
            return "Written."
        if name != "edit_file":
            return "Error: there is no such tool."
        if path.read_text().count(arguments["old"]) != 1:
            return "Error: the old text must be in the file exactly once."
        path.write_text(path.read_text().replace(arguments["old"], arguments["new"]))
        return "Edited."
    except KeyError as error:
        return f"Error: the argument {error} is missing."
    except OSError as error:
        return f"Error: {error.strerror}."
    except (TypeError, ValueError, subprocess.TimeoutExpired) as error:
        return f"Error: {error}."


def _run(folder: Path, command: str) -> str:
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env={"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=COMMAND_SECONDS,
        text=True,
        errors="replace",
    )
    return f"Exit code {done.returncode}\n{done.stdout}"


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
            text, calls = await self._ask(history, seed=zlib.crc32(f"{task.request} {step}".encode()) >> 1)
            calls = [{"id": f"call_{step}_{number}", "function": call} for number, call in enumerate(calls)]
            history.append(text | {"role": "assistant"} | ({"tool_calls": calls} if calls else {}))
            for call in calls:
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                result = await asyncio.to_thread(use_tool, folder, name, arguments)
                history.append({"role": "tool", "content": result, "tool_call_id": call["id"]})
            nudges += not calls
            if task.is_solved(folder) or nudges > MOST_NUDGES:
                break
            if not calls:
                history.append({"role": "user", "content": GO_ON})
        return history

    async def _ask(self, history: list[Json], seed: int) -> tuple[Json, list[Json]]:
        """Return the reply's texts, and its calls. An error that a turn can cause counts as an empty reply."""
        body: Json = {"model": self.model, "tools": TOOLS, "stream": False}
        if self.arm.url.endswith("/v1"):
            route = "/chat/completions"
            body |= {"messages": list(map(_for_openai, history)), "max_tokens": self.longest_reply, "seed": seed}
            body |= SAMPLERS
        else:
            route = "/api/chat"
            limits = {"num_ctx": self.arm.window, "num_predict": self.longest_reply}
            body |= {"messages": history, "options": SAMPLERS | limits | {"seed": seed}}
        async with self.session.post(self.arm.url + route, json=body) as response:
            if response.status not in (200, 400, 500):
                raise ProxyError(f"{self.arm.url} answered {response.status}: {await response.text()}")
            reply = await response.json(content_type=None)
        message = reply["choices"][0]["message"] if "choices" in reply else reply.get("message", {})
        texts = {"content": message.get("content") or ""}
        if thought := message.get("thinking") or message.get("reasoning") or message.get("reasoning_content"):
            texts["thinking"] = thought
        return texts, [_with_arguments_read(call["function"]) for call in message.get("tool_calls") or ()]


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
