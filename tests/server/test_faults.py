"""After each fault, nothing is lost and the proxy still serves."""

import asyncio
import hashlib
import json
import os
import sys

import aiohttp
import pytest
from aiohttp import web

from tests.cli.helpers import server_process
from tests.conversations import code, say
from tests.dialects.requests import PATHS, events, request
from tests.fixtures import post, until
from tests.recording.helpers import records
from tests.upstreams import StandIn, last, piece, replying, streamed
from versus_proxy.compression import zstd


@pytest.fixture
async def proxy(fake_proxy):
    yield (running := await fake_proxy())
    running.upstream.reply = None
    assert (await running.chat(say("fake"))).json["message"]["content"] == "Hi"


async def test_200_streams_at_once_each_get_their_own_bytes(proxy):
    async def echo(request, body):
        name = body["messages"][0]["content"]
        response = await streamed(request, piece(f"{name}<"))
        await everyone.wait()
        for chunk in (piece(f">{name}"), last()):
            await response.write(json.dumps(chunk).encode() + b"\n")
        return response

    everyone, proxy.upstream.reply = asyncio.Barrier(200), echo
    async with asyncio.timeout(60):
        replies = await asyncio.gather(*(proxy.chat(say("fake", str(n), stream=True)) for n in range(200)))
    assert ["".join(line["message"]["content"] for line in r.lines) for r in replies] == [
        f"{n}<>{n}" for n in range(200)
    ]


async def test_a_slow_reader_holds_ollama_back_and_gets_everything(proxy):
    async def flood(request, _):
        response = await streamed(request)
        for number in range(1000):
            await response.write(json.dumps(piece(f"{number:<100000}")).encode() + b"\n")
            written.append(number)
        await response.write(json.dumps(last()).encode())
        return response

    written, before, proxy.upstream.reply = [], -1, flood
    response = await proxy.client.post("/api/chat", json=say("fake", stream=True))
    while len(written) > before:
        before = len(written)
        await asyncio.sleep(0.2)
    assert len(written) < 500
    lines = (await response.read()).splitlines()
    assert [int(json.loads(line)["message"]["content"]) for line in lines[:-1]] == list(range(1000))


async def test_a_hang_up_during_the_load_reaches_ollama(aiohttp_server):
    async def loading(_):
        try:
            asked.set()
            await asyncio.Event().wait()
        finally:
            stopped.set()

    upstream, asked, stopped = StandIn(), asyncio.Event(), asyncio.Event()
    upstream.routes["/api/chat"] = loading
    address = (await aiohttp_server(upstream.app)).make_url("")
    async with asyncio.timeout(60), server_process("serve", "--upstream", address) as (_, url):
        waiting = asyncio.create_task(post(f"{url}/api/chat", say("fake")))
        await asked.wait()
        waiting.cancel()
        await stopped.wait()
        del upstream.routes["/api/chat"]
        assert (await post(f"{url}/api/chat", say("fake"))).action == "pass"


async def test_a_hang_up_frees_a_real_ollama(ollama):
    async with asyncio.timeout(60), server_process("serve", "--upstream", ollama.url) as (process, url):
        endless = say("rambler", stream=True, options={"num_ctx": 100_000})
        async with aiohttp.request("POST", f"{url}/api/chat", json=endless) as response:
            await response.content.readline()
        while b" chat " not in (line := await process.stderr.readline()):
            pass
        assert b"ending=hang-up" in line
        short = endless | {"stream": False, "options": {"num_ctx": 100_000, "num_predict": 2}}
        assert (await post(f"{url}/api/chat", short)).json["eval_count"] == 2


async def test_a_model_replaced_or_deleted_between_turns(ollama, live_proxy):
    proxy, body = await live_proxy(), say("changing", code(300), options={"num_predict": 1})
    for base in ("talker", "spm"):
        ollama.create("changing", base)
        counted = (await proxy.post("/versus/count", body)).json["prompt_tokens"]
        assert (await proxy.chat(body)).json["prompt_eval_count"] == counted
    ollama.delete("changing")
    assert (await proxy.chat(body)).status == 404
    assert (await proxy.chat(say("talker"))).status == 200


async def test_the_window_is_found_on_a_runner_whose_model_was_deleted(own_ollama, start_proxy):
    own_ollama.create("gone", "spm", system="Another digest.")
    own_ollama.call("/api/chat", {"model": "gone"})
    own_ollama.delete("gone")
    reply = await (await start_proxy(own_ollama.url)).chat(say("spm", options={"num_predict": 1}))
    assert reply.headers["X-Versus-Window"] == "4096"


@pytest.mark.parametrize("dialect", ["native", *PATHS])
async def test_a_tool_call_of_5_mb_on_one_line(proxy, dialect):
    call = {"function": {"name": "read_file", "arguments": {"path": "é" * 2_500_000}}}
    proxy.upstream.reply = replying(piece(tool_calls=[call]), last())
    path, body = ("/api/chat", say("fake")) if dialect == "native" else request(dialect, "fake")
    assert "é" * 2_500_000 in (await proxy.post(path, body | {"stream": True})).text


async def test_a_stream_split_at_every_byte(proxy):
    async def dribble(request, _):
        response = await streamed(request)
        for byte in "\n".join(json.dumps(chunk, ensure_ascii=False) for chunk in chunks).encode():
            await response.write(bytes([byte]))
            await asyncio.sleep(0.001)
        return response

    chunks, proxy.upstream.reply = [piece("日本 🙂\u2028"), piece("\n"), last()], dribble
    assert (await proxy.chat(say("fake", stream=True))).lines == chunks
    said = events((await proxy.post(*request("anthropic", "fake", stream=True))).text)
    assert "".join(event.get("delta", {}).get("text", "") for event in said) == "日本 🙂\u2028\n"


async def test_a_blob_of_1_gb_streams_through(proxy):
    async def receive(request):
        async for data in request.content.iter_any():
            received.update(data)
            arriving.set()
        return web.Response(status=201)

    async def upload():
        for number in range(1024):
            sent.update(block)
            yield block
            if number == 8:
                # A proxy that buffered the body would wait here for ever.
                await arriving.wait()

    sent, received, arriving, block = hashlib.sha1(), hashlib.sha1(), asyncio.Event(), os.urandom(2**20)
    proxy.upstream.routes["/api/blobs/x"] = receive
    async with asyncio.timeout(120):
        assert (await proxy.client.post("/api/blobs/x", data=upload())).status == 201
    assert sent.digest() == received.digest()


async def test_a_zstd_bomb_is_stopped_at_the_limit(proxy):
    bomb = zstd.compress(bytes(2**26)) * 1000
    reply = await proxy.post("/v1/responses", bomb, headers={"Content-Encoding": "zstd"})
    assert reply.status == 413 and "64 MiB" in reply.json["error"]["message"]


@pytest.mark.parametrize(
    "junk",
    [
        b"",
        b"\xff\x00",
        b'{"format": 1, "value": 7}',
        b'{"format": 1, "value": {"tokens": -4, "ratio": -1}}',
    ],
)
async def test_corrupt_state_files_are_learned_again(fake_proxy, tmp_path, junk):
    first = await fake_proxy()
    first.upstream.reply = replying(last(prompt_tokens=900))
    await first.chat(say("fake"))
    files = list((tmp_path / "state").rglob("*.json"))
    for file in files:
        file.write_bytes(junk)
    second = await fake_proxy(upstream_url=first.upstream_url)
    reply = await second.chat(say("fake"))
    assert (len(files), reply.status, reply.headers["X-Versus-Window"]) == (2, 200, "4096")
    assert len(second.logged("can't be read")) >= 2


async def test_a_state_folder_that_cannot_be_written(fake_proxy, tmp_path):
    # Unlike a mode, this also stops root.
    (tmp_path / "file").touch()
    proxy = await fake_proxy(state_dir=tmp_path / "file" / "state")
    assert (await proxy.chat(say("fake"))).status == 200 and proxy.logged("can't save")
    assert (await proxy.post("/api/show", {"model": "fake"})).json["max_output_tokens"] == 1024


async def test_two_proxies_share_one_state_folder(fake_proxy, tmp_path):
    one = await fake_proxy()
    other = await fake_proxy(upstream_url=one.upstream_url)
    await other.post("/api/show", {"model": "fake"})
    await one.chat(say("fake"))
    assert (await other.post("/api/show", {"model": "fake"})).json["model_info"]["fake.context_length"] == 4096

    one.upstream.reply = lambda request, body: streamed(request, last(prompt_tokens=200 + 9 * len(str(body))))
    replies = await asyncio.gather(*(proxy.chat(say("fake", "x" * n)) for n in range(20) for proxy in (one, other)))
    assert {reply.status for reply in replies} == {200}
    assert {json.loads(file.read_text())["format"] for file in (tmp_path / "state").glob("*/*")} == {1}


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGTERM")
async def test_sigterm_with_streams_open(aiohttp_server, tmp_path):
    async def never_ending(request, _):
        await streamed(request, piece("first"))
        await asyncio.Event().wait()

    upstream = StandIn()
    upstream.reply = never_ending
    flags = ["--upstream", (await aiohttp_server(upstream.app)).make_url(""), "--record", tmp_path / "r"]
    async with server_process("serve", *flags) as (process, url):
        streams = [asyncio.create_task(post(f"{url}/api/chat", say("fake", stream=True))) for _ in range(5)]
        await until(lambda: len(upstream.generations) == 5)
        process.terminate()
        assert await asyncio.wait_for(process.wait(), 5) == 0
        ends = await asyncio.gather(*streams, return_exceptions=True)
    assert all(isinstance(end, aiohttp.ClientPayloadError) for end in ends)
    assert ["first" in record.response.text for record in records(tmp_path / "r")] == [True] * 5
