import asyncio
import re

import pytest
from aiohttp import web

from tests.conversations import code, say
from tests.fixtures import post
from versus_proxy.server import visit


async def advertised(proxy, model, key="model"):
    """Every place that a client reads the window from."""
    show = (await proxy.post("/api/show", {key: model})).json
    info = show["model_info"]
    return {
        *map(int, re.findall(r"^num_ctx +(\d+)$", show["parameters"], re.MULTILINE) or [0]),
        *map(int, re.findall(r"^PARAMETER num_ctx (\d+)$", show["modelfile"], re.MULTILINE) or [0]),
        info[f"{info['general.architecture']}.context_length"],
    }, show["max_output_tokens"]


async def loaded(ollama):
    return {m["name"]: m["context_length"] for m in (await post(f"{ollama.url}/api/ps", None, "GET")).json["models"]}


async def test_alone_show_gives_the_trained_length_and_the_proxy_learns_the_real_one(own_ollama, start_proxy):
    alone = (await post(f"{own_ollama.url}/api/show", {"model": "spm"})).json
    assert alone["model_info"]["llama.context_length"] == 131072

    proxy = await start_proxy(own_ollama.url)
    assert await advertised(proxy, "spm") == ({32768}, 4096)
    assert await loaded(own_ollama) == {}
    await proxy.chat(say("spm", options={"num_predict": 1}))
    assert proxy.logged("refresh the model list")[0]["window"] == 4096
    assert await advertised(proxy, "SPM", "name") == ({4096}, 1024)
    assert await advertised(await start_proxy(own_ollama.url), "talker") == ({4096}, 1024)


async def test_our_window_is_sent_so_that_it_is_true_even_for_a_preload(ollama, live_proxy):
    proxy = await live_proxy(context_length="6k")
    assert await advertised(proxy, "spm") == ({6144}, 1536)
    assert (await proxy.post("/api/generate", {"model": "spm"})).json["done_reason"] == "load"
    assert (await loaded(ollama))["spm:latest"] == 6144
    await proxy.chat(say("spm", options={"num_predict": 1}))
    assert (await loaded(ollama))["spm:latest"] == 6144


async def test_another_clients_window_is_not_taken_for_the_default(ollama, live_proxy):
    await post(f"{ollama.url}/api/chat", {"model": "talker", "options": {"num_ctx": 8192}})
    assert (await (await live_proxy()).chat(say("talker"))).headers["X-Versus-Window"] == "4096"


async def test_a_model_that_shares_another_ones_runner_finds_its_window(ollama, live_proxy):
    ollama.create("twin", "talker", system="A twin.")
    await post(f"{ollama.url}/api/chat", {"model": "talker"})
    assert (await (await live_proxy()).chat(say("twin"))).headers["X-Versus-Window"] == "4096"


async def test_a_recreated_model_is_noticed(ollama, live_proxy):
    proxy = await live_proxy(context_length=8192)
    # Older versions take a name only in its own case.
    spelling = "Changing" if ollama.version >= (0, 17) else "changing"
    for window in (2048, 3072):
        ollama.create("changing", "talker", parameters={"num_ctx": window})
        assert await advertised(proxy, "changing") == ({window}, window // 4)
        assert (await proxy.chat(say(spelling))).headers["X-Versus-Window"] == str(window)


async def test_side_requests_carry_the_chats_runner_options_and_never_unload(live_proxy):
    proxy = await live_proxy(context_length=512)
    await proxy.chat(say("talker", "word " * 360, options={"num_batch": 64}, keep_alive=0))
    *sides, sent = [body for path, body in proxy.upstream.requests if path == "/api/chat"]
    assert proxy.upstream.renders and sent["keep_alive"] == 0
    assert {(s["options"]["num_ctx"], s["options"]["num_batch"], s["keep_alive"]) for s in sides} == {(512, 64, "30s")}


async def test_tags_that_carry_a_length_carry_the_real_one(fake_proxy):
    proxy = await fake_proxy(context_length=8192)
    models = proxy.upstream.answers["/api/tags"]["models"]
    models[0]["details"]["context_length"] = 262144
    models.append({"name": "big:cloud", "remote_host": "https://ollama.com", "details": {"context_length": 999}})
    assert [m["details"]["context_length"] for m in (await proxy.get("/api/tags")).json["models"]] == [8192, 999]


async def test_cloud_models_pass_through(fake_proxy):
    proxy = await fake_proxy(context_length=512)
    body = say("big:120b-cloud", "word " * 5000)
    assert (await proxy.chat(body)).action == "unguarded"
    assert proxy.upstream.generations == [body]
    assert (await proxy.post("/api/show", {"model": "big:cloud"})).json == proxy.upstream.answers["/api/show"]


async def test_a_slow_turn_gets_its_reply_in_the_new_window_after_the_models_have_changed(fake_proxy, monkeypatch):
    async def slowly(request):
        await asyncio.sleep(0.1)
        return web.json_response(proxy.upstream.answers[request.path])

    proxy = await fake_proxy()
    (running,) = proxy.upstream.answers["/api/ps"]["models"]
    running["expires_at"] = "2999-01-01T00:00:00Z"
    await proxy.chat(say("fake"))

    monkeypatch.setattr(visit, "KEEP_ALIVE_SECONDS", 0.01)
    monkeypatch.setattr(visit, "START_ANYWAY_SECONDS", 0.01)
    running["context_length"] = 1024
    proxy.upstream.answers["/api/tags"]["models"].append({"name": "new:latest", "digest": "new"})
    proxy.upstream.routes["/api/ps"] = slowly
    lines = (await proxy.chat(say("fake", stream=True))).lines
    assert len(lines) > 2 and "".join(line["message"]["content"] for line in lines) == "Hi"
    assert len(proxy.upstream.generations) == 2 and proxy.upstream.generations[-1]["options"]["num_predict"] < 1024


@pytest.mark.parametrize("body", [say("fake", code(6000)), {"model": "fake", "prompt": code(70000)}])
async def test_a_window_that_has_grown_refuses_nothing(fake_proxy, body):
    proxy = await fake_proxy()
    (running,) = proxy.upstream.answers["/api/ps"]["models"]
    running["expires_at"] = "2999-01-01T00:00:00Z"
    await proxy.chat(say("fake"))
    running["context_length"] = 262144
    assert (await proxy.post("/api/generate" if "prompt" in body else "/api/chat", body)).action == "pass"


async def test_a_cloud_model_that_has_become_a_local_one_is_guarded(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.answers["/api/ps"]["models"][0]["expires_at"] = "2999-01-01T00:00:00Z"
    listed = {"name": "moved:latest", "digest": "beef", "remote_host": "https://ollama.com"}
    proxy.upstream.answers["/api/tags"]["models"].append(listed)
    await proxy.chat(say("fake"))
    assert (await proxy.chat(say("moved"))).action == "unguarded"
    listed |= {"digest": "cafe", "remote_host": ""}
    assert (await proxy.chat(say("moved"))).action == "pass"


async def test_ollamas_own_command_prints_the_modelfile_without_our_window(ollama, live_proxy, tmp_path):
    proxy = await live_proxy(context_length="6k")
    printed = []
    for url in (proxy.url, ollama.url):
        command = [ollama.binary, "show", "--modelfile", "talker"]
        environment = {"OLLAMA_HOST": url, "HOME": str(tmp_path)}
        process = await asyncio.create_subprocess_exec(*command, env=environment, stdout=asyncio.subprocess.PIPE)
        printed.append(sorted((await process.communicate())[0].splitlines()))
    assert printed[0] == printed[1] and b"PARAMETER num_thread 1" in printed[0]
