"""Seeded odd chats, recorded and replayed by turns: no 500 and no hang."""

import asyncio
import random

import pytest

from tests.conversations import tool_round
from tests.dialects.test_fuzz import every_route, good_request, mutated
from tests.fixtures import post
from tests.history.test_any_text import PIECES
from tests.recording.helpers import replayed
from tests.upstreams import last, piece, replying
from versus_proxy.chat.messages import ERROR_FLAG

ROUNDS = 60
REPLACEMENTS = {"src/": 'C:\\"new"', "/old": "/old/old"}
# What the history's reader and the replacer look for.
SIGNS = [
    *PIECES,
    *(ERROR_FLAG, "Exit code ", "Exit Code: ", "<returncode>", "9" * 12, "Output:\n", "[a for b] Result:", "```sh\n"),
    *("cat ", "sed -i ", "rm ", "mv ", "<<EOF\n", ">", "'", '"', "\\", "|", "$(", "*** Add File: ", "+++ b/"),
    *("/old", "/o", "ld", '{"', '":"', "[versus-proxy: masked]", "data: ", '"content":"', "Context summary:"),
]


def noise(chance):
    return "".join(chance.choices(SIGNS, k=chance.randint(0, 30)))


def odd_history(chance):
    messages = []
    for number in range(chance.randint(1, 20)):
        name, key = chance.choice([("bash", "command"), ("write", "path"), ("apply_patch", "input"), ("read", "path")])
        step = tool_round(number, noise(chance), name, {key: noise(chance)})
        said = {"role": chance.choice(["user", "user", "assistant", "system"]), "content": noise(chance)}
        messages += chance.sample([*step, said], chance.randint(1, 3)) if chance.random() < 0.3 else [*step, said]
    return {"model": "fake", "messages": messages, "stream": chance.random() < 0.5}


async def statuses_of_replay(url, path, bodies):
    return {
        (await asyncio.wait_for(post(url + path, body, headers=headers), 20)).status
        for body in bodies
        for headers in ({}, {"Via": "1.1 versus-proxy"})
    }


@every_route
async def test_mutated_requests(fake_proxy, aiohttp_server, folder, dialect):
    proxy, chance, (path, good) = (
        await fake_proxy(image_tokens=99, record=folder),
        random.Random(3),
        good_request(dialect),
    )
    good["_versus_history"] = tool_round(0, "Exit code 1")
    bodies = [mutated(good, chance) for _ in range(2 * ROUNDS)]
    for body in bodies[:ROUNDS]:
        await proxy.post(path, body)
    url = await replayed(aiohttp_server, folder, match="turns", replacements={"/old": "/new"})
    assert await statuses_of_replay(url, path, bodies) == {200, 400}


@pytest.mark.parametrize("match", ["exact", "turns"])
async def test_odd_texts(fake_proxy, aiohttp_server, folder, match):
    proxy, chance = await fake_proxy(record=folder, context_length=2048), random.Random(4)
    bodies = [odd_history(chance) for _ in range(ROUNDS)]
    for body in bodies:
        proxy.upstream.reply = replying(*(piece(noise(chance)) for _ in range(3)), last())
        assert (await asyncio.wait_for(proxy.chat(body), 20)).status in (200, 400), body
    assert "trim" in {line["action"] for line in proxy.logged("chat") if "action" in line}
    url = await replayed(aiohttp_server, folder, match=match, replacements=REPLACEMENTS)
    assert await statuses_of_replay(url, "/api/chat", bodies) == {200, 400}
