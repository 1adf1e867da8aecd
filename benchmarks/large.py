"""Time, memory and stalls on large bodies of awkward shapes: python -m benchmarks.large"""

import asyncio
import random
import re
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from aiohttp import BytesPayload, ClientSession

from benchmarks.rig import Server, client, lab, proxy, show, timed
from benchmarks.stand_in import chunk_delays, stand_in
from tests.conversations import SYSTEM, TASK, chat, code, history, say, tool, tool_round
from versus_proxy.chat import Json, to_json

USUAL = 250_000
SIZES = (USUAL, 10 * USUAL, 100 * USUAL)
NEAR_THE_LIMIT = 64_000_000
MEMORY_CAP = 2 * 2**30
ABANDONED = 8
ABANDONED_BYTES = 8_000_000


def one_result(text: str) -> Json:
    return chat("caller", [SYSTEM, TASK, *tool_round(0, text)])


def unbroken(size: int) -> Json:
    letters = bytes(97 + byte % 26 for byte in range(256))
    return one_result(random.Random(size).randbytes(size).translate(letters).decode())


def with_an_emoji(size: int) -> Json:
    """Python then takes four bytes for every character."""
    return one_result("🙂" + b64encode(random.Random(size).randbytes(size * 3 // 4)).decode())


def reminders(size: int) -> Json:
    block = "<system-reminder>Mind the style.</system-reminder>"
    messages = [*history(1), {"role": "user", "content": block * (size // len(block))}]
    return chat("caller", messages)


def agent_history(size: int) -> Json:
    return chat("caller", history(size // 2900, 600, size))


def tiny_messages(size: int) -> Json:
    roles = ("user", "assistant")
    return chat("caller", [{"role": roles[n % 2], "content": f"No. {n}"} for n in range(size // 40 | 1)])


def many_tools(size: int) -> Json:
    return say("caller", tools=[tool(f"server{n % 6}_tool{n}", code(300, n)) for n in range(size // 1400)])


SHAPES: dict[str, Callable[[int], Json]] = {
    "An agent's history": agent_history,
    "One result with no spaces": unbroken,
    "One result with an emoji": with_an_emoji,
    "Repeated reminder blocks": reminders,
    "Tiny messages": tiny_messages,
    "Tools": many_tools,
}


def peak_megabytes(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6


async def send(session: ClientSession, server: Server, data: bytes) -> int:
    payload = BytesPayload(data, content_type="application/json")
    async with session.post(f"{server.url}/api/chat", data=payload, raise_for_status=False) as response:
        await response.read()
        return response.status


async def beside_a_stream(session: ClientSession, server: Server, data: bytes) -> str:
    async def stream() -> None:
        while True:
            await chunk_delays(session, server.url, delays)

    delays: list[float] = []
    streaming = asyncio.create_task(stream())
    await asyncio.sleep(0.2)
    started = time.perf_counter()
    status = await send(session, server, data)
    seconds = time.perf_counter() - started
    await asyncio.sleep(0.3)
    streaming.cancel()
    return f"{status} in {seconds:.2f} s, peak {peak_megabytes(server):.0f} MB, stall {max(delays) * 1000:.0f} ms"


async def after_hang_ups(session: ClientSession, server: Server) -> str:
    bodies = [to_json(unbroken(ABANDONED_BYTES + number)) for number in range(ABANDONED)]
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*(send(session, server, body) for body in bodies)), timeout=1)
    seconds, _ = await timed(session, f"{server.url}/api/chat", say("caller", "hi"))
    await asyncio.sleep(1)
    busy = server.process.cpu_percent(interval=1)
    return f'"hi" in {seconds:.2f} s; then {busy:.0f}% of a core and {server.megabytes:.0f} MB in use'


async def large_bodies(session: ClientSession, upstream: str) -> None:
    """Linux only, which reports a process's peak and can cap its memory."""
    for name, shape in SHAPES.items():
        with proxy(upstream, "--context-length=32k") as server:
            server.process.rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
            await send(session, server, to_json(agent_history(USUAL + 1)))
            for size in (*SIZES, NEAR_THE_LIMIT):
                data = to_json(shape(size))
                show(f"{name}, {len(data) / 1e6:.2f} MB", await beside_a_stream(session, server, data))
    with proxy(upstream, "--context-length=32k") as server:
        await send(session, server, to_json(agent_history(USUAL)))
        show(f"{ABANDONED} abandoned requests of 8 MB", await after_hang_ups(session, server))


async def main() -> None:
    async with client() as session:
        with lab(32768, "caller") as ollama, stand_in(ollama.url, trained=2**20) as upstream:
            await large_bodies(session, upstream)


if __name__ == "__main__":
    asyncio.run(main())
