"""Records recordings/ and the demo again from a real Ollama: python -m tests.lab.record"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from tests.conversations import TOOLS, agent_chat, code, say, tool_round
from tests.dialects.requests import PATHS, request
from tests.fixtures import post
from tests.lab.models import MODELS, Recipe
from tests.lab.server import LabOllama, find_binary
from versus_proxy.cli import demo
from versus_proxy.settings import Settings
from versus_proxy.testing import recorded_ollama

FOLDER = Path(__file__).parents[2] / "recordings"


def native(*bodies):
    return [("/api/chat", body | {"stream": True}) for body in bodies]


def demo_requests():
    turns = [agent_chat("agent", rounds, 500) for rounds in range(1, 9)]
    turns.append(turns[-1] | {"messages": turns[-1]["messages"] + tool_round(8, code(6000))})
    return [("/api/chat", body | debug) for body in turns for debug in ({"_debug_render_only": True}, {})]


CONVERSATIONS = {
    "fitting": (
        {},
        native(say("agent", "Read the README.", tools=TOOLS), agent_chat("agent", 1), agent_chat("agent", 2)),
    ),
    "trimmed": ({}, native(*(agent_chat("agent", rounds, 400) for rounds in range(1, 17)))),
    "refused": ({"on_overflow": "refuse"}, native(agent_chat("agent", 1, 100), agent_chat("agent", 12, 500))),
    "wall": ({"context_length": 256}, native(say("rambler", "List the grid."))),
    **{
        dialect: ({}, [request(dialect, "agent", rounds, 450, stream=rounds > 1) for rounds in (1, 2, 12)])
        for dialect in PATHS
    },
}


async def record(ollama, path, settings, requests):
    with recorded_ollama(path, "all", Settings(upstream=ollama.url, **settings)) as url:
        for route, body in requests:
            await post(url + route, body)


async def main():
    binary = find_binary() or sys.exit("no ollama on PATH, and VERSUS_TEST_OLLAMA names none")
    with tempfile.TemporaryDirectory() as home, LabOllama(binary, Path(home)) as ollama:
        for name, like in (("agent", MODELS["caller"]), ("rambler", MODELS["rambler"])):
            ollama.add(name, Recipe("own", like.modelfile, like.script, like.loop))
        for folder in (FOLDER, demo.FOLDER):
            shutil.rmtree(folder, ignore_errors=True)
        for name, (settings, requests) in CONVERSATIONS.items():
            await record(ollama, FOLDER / f"{name}.versus", settings, requests)
        await record(ollama, demo.FOLDER / "demo.versus", {"on_overflow": "observe"}, demo_requests())


if __name__ == "__main__":
    asyncio.run(main())
