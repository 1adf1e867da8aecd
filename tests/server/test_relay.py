"""Streams, hang-ups and an Ollama that goes away."""

import asyncio
import hashlib
import json
import os
import subprocess

import aiohttp
import ollama as ollama_sdk
import pytest
from aiohttp import web

from tests.conversations import TOOLS, say
from tests.fixtures import post
from tests.upstreams import StandIn, last, piece, replying, streamed
from versus_proxy.server.app import create_app
from versus_proxy.server.listening import listening
from versus_proxy.settings import Settings


async def test_the_official_python_client_works(ollama, start_proxy):
    ollama.needs((0, 17), "parse the scripted thinking")
    client = ollama_sdk.AsyncClient((await start_proxy(ollama.url)).url)
    assert "caller:latest" in [model.model for model in (await client.list()).models]
    stream = await client.chat("caller", [{"role": "user", "content": "Go"}], tools=TOOLS, stream=True)
    chunks = [chunk async for chunk in stream]
    assert "".join(chunk.message.content for chunk in chunks).strip() == "I will read it now."
    assert [call.function.name for chunk in chunks for call in chunk.message.tool_calls or ()] == ["read_file"]
    assert (await client.show("caller")).modelinfo["llama.context_length"] == 4096
    await client.close()


async def test_ollamas_own_command_line_works(ollama, start_proxy, tmp_path):
    env = os.environ | {"OLLAMA_HOST": (await start_proxy(ollama.url)).url, "HOME": str(tmp_path)}
    (tmp_path / "Modelfile").write_text("FROM talker\nSYSTEM Be brief.\n")

    async def run(*arguments):
        options = {"env": env, "cwd": tmp_path, "stdin": subprocess.DEVNULL, "text": True, "stderr": subprocess.DEVNULL}
        return await asyncio.to_thread(subprocess.check_output, [ollama.binary, *arguments], **options)

    await run("create", "made")
    assert "Hello there." in await run("run", "made", "Hi")
    assert "4096" in await run("show", "made")
    await run("rm", "made")
    assert "made" not in await run("list")


async def test_a_whole_reply_is_what_ollama_would_have_sent(ollama, live_proxy):
    body = say("twocalls", tools=TOOLS, logprobs=True)
    ours, alone = (await (await live_proxy()).chat(body)).json, (await post(f"{ollama.url}/api/chat", body)).json
    for call in [*ours["message"]["tool_calls"], *alone["message"]["tool_calls"]]:
        call.pop("id", None)
    assert ours.keys() == alone.keys()
    assert (ours["message"], ours["logprobs"]) == (alone["message"], alone["logprobs"])


async def test_a_blob_streams_through(ollama, start_proxy):
    proxy, blob = await start_proxy(ollama.url), os.urandom(3_000_000)
    path = f"/api/blobs/sha256:{hashlib.sha256(blob).hexdigest()}"
    assert (await proxy.post(path, blob, expect100=True)).status == 201
    assert (await proxy.post(path, None, method="HEAD")).status == 200


async def test_other_routes_pass_untouched_but_for_hop_by_hop_headers(fake_proxy):
    proxy = await fake_proxy()

    async def echo(request):
        seen = {"target": request.raw_path, "body": await request.text(), "headers": dict(request.headers)}
        return web.json_response(seen, status=418, headers={"X-Back": "1"})

    proxy.upstream.routes["/api/new thing"] = echo
    headers = {"Authorization": "Bearer k", "Connection": "x-hop", "X-Hop": "1"}
    reply = await proxy.post("/api/new%20thing?a=%26", b"payload", method="PUT", headers=headers)
    assert (reply.status, reply.headers["X-Back"]) == (418, "1")
    assert (reply.json["target"], reply.json["body"]) == ("/api/new%20thing?a=%26", "payload")
    assert reply.json["headers"]["Authorization"] == "Bearer k" and "X-Hop" not in reply.json["headers"]


@pytest.mark.parametrize("speaks_first", [False, True], ids=["prefill", "generation"])
async def test_chunks_arrive_as_they_come_and_a_hang_up_reaches_ollama(aiohttp_server, tmp_path, speaks_first):
    upstream, asked, stopped = StandIn(), asyncio.Event(), asyncio.Event()

    async def never_ending(request, _):
        try:
            if speaks_first:
                await streamed(request, piece("first"))
            asked.set()
            await asyncio.Event().wait()
        finally:
            stopped.set()

    upstream.reply = never_ending
    settings = Settings(upstream=str((await aiohttp_server(upstream.app)).make_url("")), state_dir=tmp_path)
    # The test server cancels handlers by itself, so only the real runner can show this.
    async with asyncio.timeout(20), listening(create_app(settings)) as url:
        async with aiohttp.ClientSession() as session:
            request = asyncio.ensure_future(session.post(f"{url}/api/chat", json=say("fake", stream=True)))
            await asked.wait()
            if speaks_first:
                assert b"first" in await (await request).content.readline()
            request.cancel()
        assert await stopped.wait()


async def test_ollama_down_is_a_502_that_names_the_address_but_not_its_password(start_proxy, unused_tcp_port):
    proxy = await start_proxy(f"http://me:secret@127.0.0.1:{unused_tcp_port}")
    for reply in [await proxy.chat(say("any")), await proxy.get("/api/ps")]:
        assert reply.status == 502 and f"http://127.0.0.1:{unused_tcp_port}" in reply.json["error"]
    assert "secret" not in proxy.output.getvalue()


async def test_an_upstream_that_is_the_proxy_itself_is_named(unused_tcp_port, tmp_path):
    settings = Settings(upstream=f"localhost:{unused_tcp_port}", state_dir=tmp_path)
    async with listening(create_app(settings), port=unused_tcp_port) as url:
        for reply in [await post(f"{url}/api/chat", say("any")), await post(f"{url}/api/ps", None, "GET")]:
            assert reply.status == 508 and "is this proxy itself" in reply.json["error"]


async def test_ollama_killed_mid_stream_ends_in_an_error_line_and_a_new_default_is_learned(own_ollama, start_proxy):
    proxy = await start_proxy(own_ollama.url)
    response = await proxy.client.post("/api/chat", json=say("llama3", stream=True))
    await response.content.readline()
    own_ollama.kill()
    assert "error" in json.loads((await response.read()).splitlines()[-1])

    own_ollama.restart(context_length=2048)
    assert (await proxy.chat(say("talker"))).headers["X-Versus-Window"] == "2048"


async def test_a_stream_that_ends_without_done_is_an_error(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("Half"))
    first, error = (await proxy.chat(say("fake", stream=True))).lines
    assert first["message"]["content"] == "Half" and "without finishing" in error["error"]
    assert (await proxy.chat(say("fake"))).status == 502


async def test_an_error_line_from_ollama_is_passed_on(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("Half"), {"error": "runner died"}, last())
    assert (await proxy.chat(say("fake", stream=True))).lines[1:] == [{"error": "runner died"}]


async def test_a_passed_through_stream_that_breaks_does_not_end_cleanly(fake_proxy):
    proxy = await fake_proxy()

    async def dying(request):
        response = await streamed(request, {"status": "pulling"})
        request.transport.close()
        return response

    proxy.upstream.routes["/api/pull"] = dying
    with pytest.raises(aiohttp.ClientPayloadError):
        await proxy.post("/api/pull", {"model": "fake"})


@pytest.mark.parametrize("path", ["/api/codex/v1/responses", "/completion", "/infill"])
async def test_a_prompt_on_a_route_that_we_cannot_read_is_reported(fake_proxy, path):
    proxy = await fake_proxy()
    reply = await proxy.post(path, {"input": "Hi"})
    assert (reply.status, reply.action, proxy.logged("chat")[-1]["action"]) == (200, "unguarded", "unguarded")


async def test_what_ollama_serves_only_to_its_own_machine_is_not_opened_to_others(fake_proxy, monkeypatch):
    proxy = await fake_proxy()
    assert (await proxy.get("/api/codex/v1/models")).status == 200
    monkeypatch.setattr(web.BaseRequest, "remote", "192.0.2.7")
    proxy.upstream.requests.clear()
    for path in ("/api/codex/v1/responses", "/p/strict//api/%63odex/../codex/v1/responses"):
        assert (await proxy.post(path, {})).status == (await proxy.get(path)).status == 403
    assert proxy.upstream.requests == [] and (await proxy.chat(say("fake"))).status == 200
