"""An upstream that costs no time: a real Ollama's facts, remembered, and a canned reply to every generation."""

import asyncio
import multiprocessing
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web

from tests.conversations import say
from tests.upstreams import last, piece
from versus_proxy.chat import to_json

# A request with this word gets a long stream whose chunks hold the time at which they were sent.
TICK = "TICK"
TICKS, TICK_SECONDS = 1500, 0.002


@contextmanager
def stand_in(ollama_url: str, trained: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener, ollama_url, trained))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()


async def chunk_delays(session: aiohttp.ClientSession, url: str, delays: list[float] | None = None) -> list[float]:
    """How long each chunk of one long stream took to arrive. They are added to `delays` as they come."""
    delays = [] if delays is None else delays
    async with session.post(f"{url}/api/chat", json=say("caller", TICK, stream=True)) as response:
        async for line in response.content:
            delays += [time.perf_counter() - float(sent) for sent in re.findall(rb"@([\d.]+)@", line)]
    return delays


def _serve(listener: socket.socket, ollama_url: str, trained: int) -> None:
    remembered: dict[tuple[str, bytes], bytes] = {}

    async def handle(request: web.Request) -> web.StreamResponse:
        if request.path.startswith("/api/blobs"):
            async for _ in request.content.iter_any():
                pass
            return web.Response(status=201)
        body = await request.read()
        if b'"messages":[]' in body:
            return web.json_response(last(reason="load"))
        if request.path == "/api/chat" and b"_debug_render_only" not in body:
            return await _generate(request, TICKS if b'"%b"' % TICK.encode() in body else 1)
        if (request.path, body) not in remembered:
            async with aiohttp.request(request.method, ollama_url + request.path, data=body or None) as real:
                answer = await real.read()
            remembered[request.path, body] = re.sub(rb'(?<=\.context_length":)\d+', b"%d" % trained, answer)
        return web.Response(body=remembered[request.path, body], content_type="application/json")

    app = web.Application(client_max_size=2**27)
    app.router.add_route("*", "/{path:.*}", handle)
    web.run_app(app, sock=listener, print=None, access_log=None)


async def _generate(request: web.Request, chunks: int) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(request)
    with suppress(ConnectionError):
        for _ in range(chunks):
            await response.write(to_json(piece(f" @{time.perf_counter()}@")) + b"\n")
            await asyncio.sleep(TICK_SECONDS if chunks > 1 else 0)
        await response.write(to_json(last()) + b"\n")
    return response
