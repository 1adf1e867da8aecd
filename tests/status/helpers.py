import asyncio
import json

from aiohttp import web

from tests.conversations import SYSTEM, TOOLS, chat, code, tool_round
from tests.upstreams import last, piece, streamed


async def status_of(proxy):
    return (await proxy.get("/versus/status")).json


async def counting_reply(request, body):
    """A reply whose count grows with the prompt, as a real one does."""
    return await streamed(
        request, piece("Hi"), last(len(json.dumps(body["messages"])) // 3) | {"prompt_eval_duration": 10**9}
    )


def failing(message, status=500):
    async def reply(request, body=None):
        return web.json_response({"error": message}, status=status)

    return reply


def user(text):
    return {"role": "user", "content": text}


def rounds(numbers, seed=0, tokens=60):
    return [message for number in numbers for message in tool_round(number, code(tokens, 1000 * seed + number))]


def agent(*messages, system=SYSTEM, model="fake", **fields):
    return chat(model, [system, *messages], **{"tools": TOOLS} | fields)


class Gate:
    """A reply that waits to be let through, once before its first piece and once after it."""

    def __init__(self):
        self.first = asyncio.Event()
        self.rest = asyncio.Event()

    async def __call__(self, request, body):
        await self.first.wait()
        response = await streamed(request, piece("Hi"))
        await self.rest.wait()
        await response.write(json.dumps(last()).encode() + b"\n")
        return response
