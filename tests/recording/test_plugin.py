import asyncio
import itertools
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conversations import say
from tests.fixtures import post
from tests.recording.helpers import SHIPPED, records
from tests.upstreams import StandIn, last, piece, replying, streamed
from versus_proxy.settings import Settings
from versus_proxy.testing import recorded_ollama

ASKING = """
import os, ollama

def test_it(versus_url):
    for text in os.environ["TEXTS"]:
        print("said", ollama.Client(versus_url).chat("fake", [{"role": "user", "content": text}]).message.content)
"""

# Each test asks the same first, and then something that holds the reply that it got.
SHARING = """
import json, pytest, urllib.request

def ask(url, text):
    body = json.dumps({"model": "fake", "messages": [{"role": "user", "content": text}], "stream": False})
    return json.load(urllib.request.urlopen(f"{url}/api/chat", body.encode()))["message"]["content"]

@pytest.mark.versus_recording("shared.versus")
@pytest.mark.parametrize("name", "abcd")
def test_it(versus_url, name):
    ask(versus_url, name + ask(versus_url, "Hello"))
"""


@pytest.fixture
async def never_the_same(aiohttp_server):
    """The URL of an upstream whose every reply is new."""
    upstream = StandIn()
    numbers = itertools.count()
    upstream.reply = lambda request, _: streamed(request, piece(str(next(numbers))), last())
    return str((await aiohttp_server(upstream.app)).make_url(""))


@pytest.fixture
def run_tests(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)

    async def run(source, *flags, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "test_agent.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-qs", *flags]
        return (await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True)).stdout

    return run


async def test_the_documented_example(run_tests, tmp_path):
    example = re.search(r"```python\n(.*?)```", Path(SHIPPED.parent, "docs/recordings.md").read_text(), re.S)[1]
    (tmp_path / "recordings").mkdir()
    (tmp_path / "recordings/fitting.versus").write_bytes((SHIPPED / "fitting.versus").read_bytes())
    assert "1 passed" in await run_tests(example, CI="true")


@pytest.mark.versus_recording("../../recordings")
async def test_an_async_test(versus_url):
    record = records(SHIPPED / "wall.versus")[0]
    assert (await post(f"{versus_url}/api/chat", record.request.body)).text == record.response.text


async def test_the_three_modes(run_tests, aiohttp_server, tmp_path):
    async def said(reply, texts, *flags, **variables):
        upstream.reply = replying(piece(reply), last())
        return re.findall(r"^said (\w+)$", await run_tests(ASKING, *flags, TEXTS=texts, **variables), re.M)

    upstream = StandIn()
    url = str((await aiohttp_server(upstream.app)).make_url(""))
    assert await said("one", "a", VERSUS_UPSTREAM=url) == ["one"]
    assert await said("two", "ab") == ["one", "two"]
    assert await said("three", "abc", "--versus-record=none") == ["one", "two"]
    assert await said("four", "b", "--versus-record=all") == ["four"]
    assert await said("five", "ba", CI="1") == ["four"]
    assert len(records(tmp_path / "recordings/test_agent.test_it.versus")) == 1


async def test_tests_that_share_a_recording_each_replace_only_their_own_part(run_tests, never_the_same, tmp_path):
    assert "4 passed" in await run_tests(SHARING, "--versus-record=all", VERSUS_UPSTREAM=never_the_same)
    assert "1 passed" in await run_tests(SHARING, "--versus-record=all", "test_agent.py::test_it[b]")
    assert "4 passed" in await run_tests(SHARING, "--versus-record=none")
    tests = [record.test for record in records(tmp_path / "shared.versus")]
    assert tests == [f"test_agent.py::test_it[{name}]" for name in "aaccddbb"]


@pytest.mark.parametrize("mode", ["missing", "all"])
async def test_tests_that_record_at_the_same_time_lose_nothing(never_the_same, tmp_path, mode):
    together = threading.Barrier(4, timeout=60)

    def run(name, mode):
        with recorded_ollama(tmp_path / "shared.versus", mode, Settings(upstream=never_the_same), name) as url:
            reply = asyncio.run(post(f"{url}/api/chat", say("fake"))).text
            together.wait()
        return reply

    def run_all(mode):
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(run, "abcd", [mode] * 4))

    recorded = await asyncio.to_thread(run_all, mode)
    assert len(set(recorded)) == 4
    assert await asyncio.to_thread(run_all, "none") == recorded


async def test_recording_again_leaves_nothing_of_a_file_that_names_no_test(never_the_same, tmp_path):
    path = Path(shutil.copy(SHIPPED / "wall.versus", tmp_path))
    with recorded_ollama(path, "all", Settings(upstream=never_the_same), "mine") as url:
        await post(f"{url}/api/chat", say("fake"))
    assert [record.test for record in records(path)] == ["mine"]


async def test_a_failed_run_does_not_replace_a_recording(aiohttp_server, tmp_path):
    upstream, kept = StandIn(), (SHIPPED / "wall.versus").read_bytes()
    upstream.reply = replying({"error": "out of memory"})
    (path := tmp_path / "kept.versus").write_bytes(kept)
    settings = Settings(upstream=str((await aiohttp_server(upstream.app)).make_url("")))
    with recorded_ollama(path, "all", settings) as url:
        assert (await post(f"{url}/api/version", None, "GET")).status == 200
        assert (await post(f"{url}/api/chat", say("fake"))).status == 500
    assert path.read_bytes() == kept


async def test_ci_without_a_recording_says_how_to_make_one(run_tests):
    assert "record it with --versus-record=missing" in await run_tests(ASKING, CI="true")


def test_importing_it_loads_nothing_heavy():
    script = "import sys, pytest; old = {*sys.modules}; import versus_proxy.pytest_plugin; print(*{*sys.modules} - old)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert sorted(loaded) == ["versus_proxy", "versus_proxy.pytest_plugin"]


IN_ITS_FOLDER = """
import ollama, os, pytest, time

pytestmark = pytest.mark.versus_recording("named.versus", match="exact")

@pytest.mark.versus_recording(match=os.environ["MATCH"], replace={"<work>": os.environ["WORK"]})
def test_it(versus_url, tmp_path):
    task = f"Copy {tmp_path}/a.py to {os.environ['WORK']}"
    messages = [{"role": "system", "content": f"It is {time.time()}"}, {"role": "user", "content": task}]
    assert ollama.Client(versus_url).chat("fake", messages).message.content == task
"""


async def test_the_marker_matches_by_turns_and_maps_the_tests_own_folder(run_tests, aiohttp_server, tmp_path):
    upstream = StandIn()
    upstream.reply = lambda request, body: streamed(request, *map(piece, body["messages"][-1]["content"]), last())
    url = str((await aiohttp_server(upstream.app)).make_url(""))

    async def run(name, *flags, match="turns"):
        flags = (f"--basetemp={tmp_path / name}", *flags)
        return await run_tests(IN_ITS_FOLDER, *flags, MATCH=match, WORK=f"/srv/{name}", VERSUS_UPSTREAM=url)

    assert "1 passed" in await run("first")
    assert "1 passed" in await run("second")
    assert "1 passed" in await run("third", "--versus-record=none")
    assert len(upstream.generations) == 1 and (tmp_path / "named.versus").exists()
    assert 'match="turns"' in await run("fourth", "--versus-record=none", match="exact")
    assert 'match must be "exact" or "turns"' in await run("fifth", match="turn")
