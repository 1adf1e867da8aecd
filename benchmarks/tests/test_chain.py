"""The closed loop that a real model runs: it counts right steps, repeats and copies, and seeds each generation."""

import asyncio

from aiohttp import web

from benchmarks.chain import GIVEN_LINKS, Run, follow, make_chain


async def test_a_run_is_counted_until_the_model_stops_calling(aiohttp_server):
    calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments, _ in make_chain(1, 192)]
    next_call, later_call = calls[GIVEN_LINKS], calls[GIVEN_LINKS + 3]
    replies = [{"tool_calls": [call]} for call in (next_call, next_call, later_call)]
    replies.append({"content": "You called hand_in."})
    seeds = []

    async def answer(request):
        seeds.append((await request.json())["options"]["seed"])
        return web.json_response({"message": {"role": "assistant"} | replies.pop(0)})

    app = web.Application()
    app.router.add_post("/api/chat", answer)
    run = Run("any", 1)
    await asyncio.to_thread(follow, run, str((await aiohttp_server(app)).make_url("")), "any", 1536)
    assert (run.right_steps - GIVEN_LINKS, run.repeated_steps, run.copies, len(set(seeds))) == (1, 1, 1, 4)
