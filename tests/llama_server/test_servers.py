"""The ways in which people start llama-server, and our commands in front of it."""

import json

import ollama as ollama_sdk
import pytest
from aiohttp import web

from tests.cli.helpers import run_command
from tests.conversations import agent_chat, code, say
from tests.lab.llama_server import LabLlamaServer
from tests.upstreams import StandIn

COMPLETIONS = "/v1/chat/completions"


async def test_a_client_that_speaks_only_to_ollama_works(single, start_proxy):
    with single("caller") as server:
        proxy = await start_proxy(server.url)
        async with ollama_sdk.AsyncClient(proxy.url) as sdk:
            assert [model.model for model in (await sdk.list()).models] == ["caller"]
            assert [model.context_length for model in (await sdk.ps()).models] == [4096]
            shown = await sdk.show("caller:latest")
            assert shown.modelinfo[f"{shown.modelinfo['general.architecture']}.context_length"] == 4096
            assert shown.capabilities == ["completion", "tools", "thinking"]
            assert (await sdk.chat(**agent_chat("caller", 20))).message.tool_calls[0].function.name == "read_file"
        assert (await proxy.get("/api/version")).json["version"].startswith("0.33.0+llama.cpp.")
        status = (await proxy.get("/versus/status")).json
        assert (status["server"], status["conversations"][0]["model"]) == ("llama-server", "caller")


async def test_one_model_answers_to_any_name_and_the_window_is_one_slots(single, start_proxy):
    with single("talker", "--parallel", 4, window=8192) as server:
        proxy = await start_proxy(server.url, context_length=65536)
        for name in ({"model": "gpt-4o"}, {}):
            reply = await proxy.post(COMPLETIONS, {"messages": say("")["messages"]} | name)
            assert (reply.status, reply.headers["X-Versus-Window"]) == (200, "2048")
        smaller = await start_proxy(server.url, context_length=1024)
        assert (await smaller.chat(say("talker"))).headers["X-Versus-Window"] == "1024"


@pytest.mark.parametrize(("rounds", "window", "actions"), [(4, 2048, ["pass", "trim"]), (8, 8192, ["trim", "pass"])])
async def test_a_server_that_comes_back_with_another_slot_is_followed_at_once(
    single, live_proxy, rounds, window, actions
):
    proxy = await live_proxy()
    before = await proxy.chat(agent_chat("caller", rounds))
    with single("caller", window=window) as other:
        proxy.upstream.url = other.url
        reply = await proxy.chat(agent_chat("caller", rounds))
    assert (reply.status, [before.action, reply.action], reply.headers["X-Versus-Window"]) == (
        200,
        actions,
        str(window),
    )


async def test_a_key_comes_from_the_client_or_the_address_and_its_lack_is_named(single, start_proxy):
    with single("talker", key="sesame") as server:
        proxy = await start_proxy(server.url)
        refused = await proxy.chat(say("talker"))
        assert refused.status == 401 and "wants its API key" in refused.json["error"]
        for header in ({"Authorization": "Bearer sesame"}, {"X-Api-Key": "sesame"}):
            assert (await proxy.chat(say("talker"), headers=header)).status == 200
        assert (await proxy.chat(say("talker"))).status == 401

        keyed = await start_proxy(server.url.replace("//", "//:sesame@"))
        assert (await keyed.chat(say("talker"), headers={"Authorization": "Bearer dummy"})).status == 200
        assert "sesame" not in (await keyed.get("/versus/status")).text + keyed.output.getvalue()
        assert "http://:KEY@" in (await run_command("doctor", "--upstream", server.url)).output


async def test_a_router_loads_a_model_for_a_chat_and_none_for_a_question(llama_server, start_proxy, tmp_path):
    with LabLlamaServer.router(llama_server.binary, tmp_path, ["talker", "spm"], window=2048) as router:
        proxy = await start_proxy(router.url)
        assert [tag["context_length"] for tag in (await proxy.get("/api/tags")).json["models"]] == [2048, 2048]
        assert (await proxy.post("/api/show", {"model": "spm"})).status == 200
        assert (await run_command("doctor", "--upstream", router.url)).exit_code == 0
        assert (await proxy.get("/api/ps")).json == {"models": []}

        assert (await proxy.chat(say("talker:latest"))).json["message"]["content"] == "Hello there."
        assert [entry["name"] for entry in (await proxy.get("/api/ps")).json["models"]] == ["talker"]
        absent = await proxy.chat(say("absent"))
        assert absent.status == 404 and "has spm, talker" in absent.json["error"]


async def test_a_server_that_is_still_loading_says_so_and_then_works(live_proxy):
    """The lab's models load too quickly to be caught at it."""
    proxy = await live_proxy()

    async def loading(_):
        error = {"message": "Loading model", "type": "unavailable_error", "code": 503}
        return web.json_response({"error": error}, status=503)

    proxy.upstream.routes = dict.fromkeys(("/api/version", "/props", "/v1/models"), loading)
    early = await proxy.chat(say("talker"))
    assert early.status == 503 and "is still loading" in early.json["error"]
    assert "is still loading" in (await proxy.get("/versus/status")).json["findings"][0]["message"]
    proxy.upstream.routes = {}
    assert (await proxy.chat(say("talker"))).status == 200


@pytest.mark.parametrize(
    ("status", "body"),
    [(404, '{"detail": "Not Found"}'), (200, "<html>"), (200, "{}"), (200, '{"error": "Unexpected endpoint"}')],
)
async def test_any_other_server_is_told_what_we_support(start_proxy, status, body):
    async def answer(*_):
        return web.Response(status=status, text=body)

    other = StandIn()
    other.answer = answer
    proxy = await start_proxy(other)
    for reply in (await proxy.post(COMPLETIONS, say("any")), await proxy.get("/v1/models")):
        assert reply.status == 502 and "is not Ollama or llama.cpp's llama-server" in reply.json["error"]["message"]


async def test_the_commands_work_or_say_that_they_are_ollamas(single, tmp_path):
    async def answer(*arguments):
        return json.loads((await run_command(*arguments, "--upstream", server.url, "--json")).stdout)

    with single("qwen3", window=32768) as server:
        report = await answer("doctor", "--load")
        (model,) = report["models"]
        assert (report["server"], model["window"], model["window_source"]) == ("llama-server", 32768, "slot")
        assert model["count_check"]["ours"] == model["count_check"]["ollama"] and not model["findings"]

        (tmp_path / "request.json").write_text(json.dumps(say("qwen3", code(500))))
        assert (await answer("explain", tmp_path / "request.json"))["count"] == "exact"
        assert (await answer("probe", "qwen3"))["calls"] > 0
        assert "32768" in json.dumps(await answer("setup", "opencode", "--honest"))
        for command in ("pin", "size"):
            result = await run_command(command, "qwen3", "--upstream", server.url)
            assert result.exit_code == 1 and f"`{command}` is for Ollama" in result.output
