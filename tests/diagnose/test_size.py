import asyncio
import json
import os
from datetime import datetime

import pytest
from aiohttp import web

from tests.cli.helpers import run_command
from tests.upstreams import StandIn, last
from versus_proxy.cli.connection import connected
from versus_proxy.cli.size import size_model
from versus_proxy.settings import load_settings

GIB = 2**30


class Gpu(StandIn):
    """Its model takes 4 GiB, and 1 GiB more for each 16k of window. Only one model is loaded at a time."""

    def __init__(self, gib, fails_above=None):
        super().__init__()
        self.capacity = gib * GIB
        self.fails_above = fails_above
        self.windows = []
        self.answers["/api/ps"] = {"models": []}
        self.answers["/api/tags"]["models"].append({"name": "other:latest", "digest": "0dd"})

    def load(self, name, window):
        size = 4 * GIB + window * GIB // 16384
        (tag,) = (tag for tag in self.answers["/api/tags"]["models"] if tag["name"] == name)
        runner = tag | {"context_length": window, "size": size, "size_vram": min(size, int(self.capacity))}
        self.answers["/api/ps"] = {"models": [runner]}

    async def answer(self, request, raw, body):
        if request.path != "/api/chat":
            return await super().answer(request, raw, body)
        if body.get("keep_alive") == 0:
            self.answers["/api/ps"] = {"models": []}
            return web.json_response(last())
        window = body["options"]["num_ctx"]
        self.windows.append(window)
        if self.fails_above is not None and window > self.fails_above:
            return web.json_response({"error": "cudaMalloc failed: out of memory"}, status=500)
        self.load(body["model"], window)
        return web.json_response(last())


@pytest.fixture
def size(aiohttp_server):
    async def run(upstream, *arguments):
        url = (await aiohttp_server(upstream.app)).make_url("")
        return await run_command("size", "fake", "--upstream", url, *arguments)

    return run


async def test_it_stops_at_the_first_spill_and_leaves_room_for_the_desktop(size):
    gpu = Gpu(8.5)
    result = await size(gpu)
    assert gpu.windows == [4096, 8192, 16384, 32768, 65536, 131072] and gpu.answers["/api/ps"]["models"] == []
    assert result.stderr.startswith("This will reload fake")
    assert "[########------------] Loading at 32,768" in result.stderr
    assert ["131,072", "12.0", "GiB", "70%", "+4.0", "GiB"] in [line.split() for line in result.stdout.splitlines()]
    assert "from 65,536 to 131,072 costs 4.0 GiB" in result.stdout and "wholly on the GPU is 65,536" in result.stdout
    # 7.5 GiB.
    assert "--context-length 57344" in result.stdout


@pytest.mark.parametrize(
    ("gpu", "stopped_by", "largest", "recommended"),
    [
        (lambda: Gpu(11), "spill", 65536, 65536),
        (lambda: Gpu(4.3), "spill", 4096, None),
        (lambda: Gpu(3), "spill", None, None),
        (lambda: Gpu(99), "trained length", 262144, 262144),
        (lambda: Gpu(99, fails_above=65536), "failure", 65536, 49152),
        (lambda: Gpu(0), "no GPU", None, None),
    ],
)
async def test_each_way_that_it_can_end(size, gpu, stopped_by, largest, recommended):
    found = json.loads((await size(gpu(), "--json")).stdout)
    assert (found["stopped_by"], found["largest"], found["recommended"]) == (stopped_by, largest, recommended)
    assert ("--context-length" in (await size(gpu())).stdout) == bool(recommended or stopped_by == "no GPU")


async def test_a_model_that_was_pushed_out_comes_back_also_after_a_failure(size):
    gpu = Gpu(99, fails_above=8192)
    gpu.load("other:latest", 6000)
    before = gpu.answers["/api/ps"]
    assert "failed at 16,384 tokens: cudaMalloc" in (await size(gpu)).stdout
    assert gpu.answers["/api/ps"] == before


async def test_an_interruption_leaves_things_as_they_were(aiohttp_server):
    gpu = Gpu(99)
    gpu.load("other:latest", 6000)
    before = gpu.answers["/api/ps"]

    def progress(window, done, total):
        if window == 16384:
            sizing.cancel()

    url = str((await aiohttp_server(gpu.app)).make_url(""))
    async with connected(load_settings({"upstream": url}, os.environ)) as link:
        sizing = asyncio.create_task(size_model(link.guard, "fake", None, progress))
        with pytest.raises(asyncio.CancelledError):
            await sizing
    assert 32768 not in gpu.windows and gpu.answers["/api/ps"] == before


async def test_a_model_that_never_loads_is_an_error(size):
    result = await size(Gpu(99, fails_above=0))
    assert result.exit_code == 1 and "did not load at 4,096 tokens: cudaMalloc" in result.output


async def test_real_ollama_with_no_gpu_reports_memory_and_is_left_as_it_was(own_ollama):
    def loaded():
        runners = own_ollama.call("/api/ps")["models"]
        return [(one["name"], one["context_length"], datetime.fromisoformat(one["expires_at"]).year) for one in runners]

    own_ollama.needs((0, 10), "report a window")
    command = ["size", "talker", "--upstream", own_ollama.url]
    found = json.loads((await run_command(*command, "--json")).stdout)
    if found["gpu"]:
        pytest.skip("this machine has a GPU")
    assert [step["window"] for step in found["steps"]] == [4096, 8192, 16384, 32768] and loaded() == []
    assert found["steps"][0]["bytes"] < found["steps"][-1]["bytes"] and found["recommended"] is None

    own_ollama.call("/api/generate", {"model": "talker", "keep_alive": -1, "options": {"num_ctx": 2048}})
    before = loaded()
    output = (await run_command(*command, "--context-length", "8k")).stdout
    assert "no GPU" in output and "8,192" in output and "16,384" not in output
    assert loaded() == before
