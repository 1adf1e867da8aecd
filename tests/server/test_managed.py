"""A client that is told another window than the real one, and the built-in profiles."""

import pytest

from tests.conversations import agent_chat, say


async def windows_shown(proxy, base):
    show = (await proxy.post(f"{base}/api/show", {"model": "caller"})).json
    listed = (await proxy.get(f"{base}/v1/models/caller:latest")).json
    running = (await proxy.get(f"{base}/api/ps")).json["models"]
    return {
        "parameters": int(show["parameters"].split("num_ctx")[1].split()[0]),
        "modelfile": int(show["modelfile"].split("PARAMETER num_ctx")[1].split()[0]),
        "model_info": show["model_info"]["llama.context_length"],
        "models": listed["context_length"],
        "ps": running[0]["context_length"],
    }


@pytest.mark.parametrize(
    ("settings", "base", "told"),
    [
        ({}, "", 4096),
        ({}, "/p/managed", 262144),
        ({"client_window": "100k"}, "", 102400),
        ({"profiles": {"Managed": {"client_window": 50000}}}, "/p/managed", 50000),
    ],
)
async def test_every_route_tells_one_window_and_the_real_one_runs(own_ollama, start_proxy, settings, base, told):
    proxy = await start_proxy(own_ollama.url, **settings)
    await proxy.chat(say("caller"))
    reply = await proxy.post(f"{base}/api/chat", agent_chat("caller", 12, options={"num_ctx": told}))
    assert (reply.action, reply.headers["X-Versus-Window"]) == ("trim", "4096")
    assert [runner["context_length"] for runner in own_ollama.call("/api/ps")["models"]] == [4096]
    assert set((await windows_shown(proxy, base)).values()) == {told}


async def test_a_window_that_the_client_chose_itself_still_counts(fake_proxy):
    reply = await (await fake_proxy()).post("/p/managed/api/chat", say("fake", options={"num_ctx": 8192}))
    assert reply.headers["X-Versus-Window"] == "8192"


async def test_a_monitor_sees_the_real_window_beside_the_trained_length(own_ollama, start_proxy):
    proxy = await start_proxy(own_ollama.url, client_window="100k")
    await proxy.chat(say("caller"))
    shown = await windows_shown(proxy, "/p/monitor")
    assert (shown.pop("model_info"), set(shown.values())) == (131072, {4096})


async def test_a_small_told_window_leaves_room_for_a_prompt(fake_proxy):
    proxy = await fake_proxy(context_length="64k", client_window="4k")
    proxy.upstream.answers["/v1/models/fake"] = {"id": "fake"}
    listed = (await proxy.get("/v1/models/fake")).json
    assert (listed["max_input_tokens"], listed["max_output_tokens"]) == (3072, 1024)


async def test_an_embedding_model_keeps_its_own_window(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.answers["/api/show"]["capabilities"] = ["embedding"]
    assert (await proxy.get("/p/managed/api/ps")).json["models"][0]["context_length"] == 4096


async def test_strict_refuses(fake_proxy):
    assert (await (await fake_proxy()).post("/p/strict/api/chat", agent_chat("fake", 20))).action == "refuse"


async def test_show_on_an_ollama_that_reports_no_window_gives_the_one_that_the_guard_uses(fake_proxy):
    proxy = await fake_proxy()
    proxy.upstream.answers["/api/version"] = {"version": "0.9.6"}
    shown = (await proxy.post("/api/show", {"model": "fake"})).json["model_info"]["fake.context_length"]
    assert str(shown) == (await proxy.chat(say("fake"))).headers["X-Versus-Window"] == "2048"
