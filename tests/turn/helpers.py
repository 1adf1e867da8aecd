"""Runs a turn over scripted generations, with no HTTP."""

from dataclasses import dataclass

from tests.conversations import SYSTEM, TASK, chat
from tests.scripted import ScriptedUpstream, guard_over
from tests.turn.cases import TOOLS
from tests.upstreams import last, piece
from versus_proxy.chat import Chat
from versus_proxy.chat.events import Finished, joined
from versus_proxy.turn.turn import Turn
from versus_proxy.upstream.model import Features

# One that is asked for raw tokens from the first generation on.
OLD_OLLAMA = {"features": Features(llama_server=False)}
QWEN = {"parser": "qwen3.5"}


def call(name="read_file", **arguments):
    return piece(tool_calls=[{"function": {"index": 0, "name": name, "arguments": arguments}}])


def raw(token, content=""):
    return piece(content) | {"logprobs": [{"token": token, "logprob": 0}]}


def reply(*chunks):
    return [*chunks, last()]


def task(*later, **fields):
    return chat("fake", [SYSTEM, TASK, *later], **{"tools": TOOLS} | fields)


@dataclass
class Ran:
    turn: Turn
    sent: list
    events: list

    @property
    def said(self):
        return joined(self.events)

    @property
    def calls(self):
        return [(call["function"]["name"], call["function"]["arguments"]) for call in self.said.calls]

    @property
    def kinds(self):
        return [repair.kind for repair in self.turn.repairs]

    @property
    def correction(self):
        return self.sent[-1].messages[-1]["content"]


async def run(folder, request, *replies, facts=(), **settings):
    upstream = ScriptedUpstream(*replies, **dict(facts))
    turn = Turn(guard_over(upstream, folder, **settings), request if isinstance(request, Chat) else Chat(request))
    events = [event async for together in turn.run() for event in together]
    assert [event for event in events if isinstance(event, Finished)] == events[-1:]
    return Ran(turn, upstream.generated, events)
