import json

import pytest

from tests.cli.helpers import run_command
from tests.conversations import say
from tests.upstreams import StandIn, last, piece, streamed
from versus_proxy.cli.probe import TASKS


async def probe(upstream, model, *flags):
    return json.loads((await run_command("probe", model, "--upstream", upstream, "--json", *flags)).stdout)


async def test_a_model_that_always_makes_one_call_is_unreliable(ollama):
    found = await probe(ollama.url, "caller")
    assert found["verdict"] == "unreliable"
    assert [one["result"] for one in found["evidence"]] == ["right", "wrong", "wrong", "wrong"]


@pytest.mark.parametrize(("spoil", "verdict"), [({}, "capable"), ({"new": "30"}, "unreliable")])
async def test_the_arguments_must_be_right_too(aiohttp_server, spoil, verdict):
    async def solve(request, body):
        task = next(task for task in TASKS if task.messages == body["messages"][1:])
        call = {"function": {"name": task.tool, "arguments": task.arguments | spoil}}
        return await streamed(request, piece(tool_calls=[call]), last())

    upstream = StandIn()
    upstream.reply = solve
    url = (await aiohttp_server(upstream.app)).make_url("")
    assert (await probe(url, "fake", "--context-length", "8k"))["verdict"] == verdict


async def test_the_calls_that_needed_mending_are_counted(aiohttp_server):
    async def solve(request, body):
        task = next(task for task in TASKS if task.messages == body["messages"][1:])
        call = {"name": task.tool, "arguments": task.arguments}
        said = piece(json.dumps(call)) if task.name == "search" else piece(tool_calls=[{"function": call}])
        return await streamed(request, said, last())

    upstream = StandIn()
    upstream.reply = solve
    found = await probe((await aiohttp_server(upstream.app)).make_url(""), "fake", "--context-length", "8k")
    assert (found["verdict"], found["calls"], found["mended"]) == ("capable", 4, 1)


async def test_a_collapse_is_remembered_by_digest_and_warned_of_but_never_blocks(ollama, live_proxy):
    async def stored():
        result = await run_command("doctor", "probed", "--upstream", ollama.url, "--json")
        return result.exit_code, json.loads(result.stdout)["models"][0]["verdict"]

    ollama.create("probed", "looper")
    proxy = await live_proxy()
    assert (await probe(ollama.url, "probed"))["verdict"] == "collapsed"
    assert await stored() == (1, "collapsed")
    for _ in range(2):
        assert (await proxy.chat(say("probed", options={"num_predict": 2}))).status == 200
    assert [line["verdict"] for line in proxy.logged("did badly")] == ["collapsed"]

    ollama.create("probed", "talker")
    assert await stored() == (0, None)
    ollama.delete("probed")
