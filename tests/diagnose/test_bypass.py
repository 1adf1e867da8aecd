"""A model that is used past the proxy is noticed, and our own use of it is not."""

import asyncio
import json

import pytest

from tests.cli.helpers import run_command
from tests.conversations import agent_chat, say
from tests.fixtures import post, until
from tests.status.helpers import status_of
from tests.upstreams import Tap
from versus_proxy.diagnose import bypass
from versus_proxy.diagnose.bypass import SETTLE_SECONDS, command_using_models
from versus_proxy.server.log import make_logger
from versus_proxy.state import StateFolder

WARNING = "not through the proxy"


@pytest.fixture
async def proxy(start_proxy, own_ollama, monkeypatch):
    started = await start_proxy(Tap(own_ollama.url))
    monkeypatch.setenv("VERSUS_PORT", str(started.client.port))
    monkeypatch.setenv("VERSUS_UPSTREAM", own_ollama.url)
    return started


async def go_past(proxy, **fields):
    await post(f"{proxy.upstream.url}/api/chat", say("talker", **fields))


async def settled():
    await asyncio.sleep(SETTLE_SECONDS * 3)


async def bypassed(proxy):
    await settled()
    return (await status_of(proxy))["bypassed"]


async def test_it_is_said_in_the_log_in_doctor_and_on_the_page_until_a_chat_comes_through(proxy):
    await go_past(proxy)
    await proxy.get("/api/ps")
    await until(lambda: proxy.logged(WARNING))

    await proxy.chat(say("talker", options={"num_predict": 1}))
    await settled()
    await go_past(proxy)
    finding = (await status_of(proxy))["findings"][0]
    assert WARNING in finding["message"] and finding["models"] == ["talker:latest"] and "setup" in finding["fix"]
    (line,) = proxy.logged(WARNING)
    assert line["model"] == "talker:latest" and "ollamaUrl" in line["fix"]
    output = (await run_command("doctor")).output
    assert "talker:latest: It is being used, and not through the proxy" in output and "setup vscode" in output

    await proxy.chat(say("talker"))
    assert await bypassed(proxy) == []
    await go_past(proxy, keep_alive=-1)
    assert await bypassed(proxy) == ["talker:latest"]


async def test_nothing_of_our_own_raises_the_alarm_and_nothing_is_asked_while_idle(proxy, tmp_path):
    (request := tmp_path / "request.json").write_text(json.dumps(say("talker")))
    uses = [
        lambda: proxy.chat(agent_chat("talker", 9)),
        lambda: proxy.chat(say("talker", keep_alive="1h")),
        lambda: proxy.post("/versus/count", say("talker", "Count this")),
        lambda: proxy.post("/api/generate", {"model": "talker"}),
        lambda: proxy.post("/api/embed", {"model": "talker", "input": "x"}),
        lambda: run_command("doctor", "--load", "talker"),
        lambda: run_command("explain", request),
    ]
    assert await bypassed(proxy) == []
    for use in uses:
        await use()
        assert (await status_of(proxy))["bypassed"] == await bypassed(proxy) == []
    assert not proxy.logged(WARNING)

    asked = len(proxy.upstream.requests)
    await asyncio.sleep(2)
    assert len(proxy.upstream.requests) == asked
    await go_past(proxy)
    assert await bypassed(proxy) == ["talker:latest"]


async def test_a_command_that_ends_does_not_unmask_one_that_still_runs(proxy, tmp_path):
    store = StateFolder(tmp_path / "state", make_logger("text")).commands
    with command_using_models(store):
        with command_using_models(store):
            pass
        assert await bypassed(proxy) == []
        await go_past(proxy)
        assert await bypassed(proxy) == []
    assert await bypassed(proxy) == []
    await go_past(proxy)
    assert await bypassed(proxy) == ["talker:latest"]


async def test_a_long_reply_of_ours_and_a_hang_up_raise_no_alarm(start_proxy, own_ollama, monkeypatch):
    monkeypatch.setattr(bypass, "UNTIDY_SETTLE_SECONDS", 2)
    proxy = await start_proxy(Tap(own_ollama.url), stop_loops=False)
    assert await bypassed(proxy) == []
    async with proxy.client.post("/api/chat", json=say("rambler", stream=True)) as response:
        await response.content.readline()
        assert await bypassed(proxy) == await bypassed(proxy) == []
        response.close()
    assert [await bypassed(proxy) for _ in range(5)] == [[]] * 5
    await go_past(proxy)
    assert await bypassed(proxy) == ["talker:latest"]


async def test_a_model_that_was_used_before_the_proxy_started_is_no_alarm(start_proxy, own_ollama):
    await post(f"{own_ollama.url}/api/chat", say("talker"))
    await settled()
    proxy = await start_proxy(Tap(own_ollama.url))
    assert await bypassed(proxy) == []
    await go_past(proxy)
    assert await bypassed(proxy) == ["talker:latest"]


async def test_doctor_says_when_no_proxy_runs(ollama):
    assert "No proxy answers at" in (await run_command("doctor", "talker", "--upstream", ollama.url)).output
