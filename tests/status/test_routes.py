from base64 import b64encode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.conversations import TASK, TOOLS, agent_chat, code, say, tool
from tests.upstreams import last, piece, replying

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
async def busy_proxy(fake_proxy):
    """One of each result."""
    proxy = await fake_proxy(repair=False)
    await proxy.chat(say(HOSTILE) | {"messages": 1})
    await proxy.chat(agent_chat("fake", 20))
    await proxy.chat(say("fake", code(9000)))
    for chunks in ([piece("Cut"), last(reason="length")], [piece("so it goes ")] * 500, [last(prompt_tokens=700)]):
        proxy.upstream.reply = replying(*chunks)
        await proxy.chat(agent_chat("fake", 1, 100) | {"tools": [*TOOLS, tool(f"mcp__{HOSTILE}__x")]})
    return proxy


async def test_status_has_the_figures_and_no_prompt_text(busy_proxy):
    reply = await busy_proxy.get("/versus/status")
    results = [(request["action"], request["ending"]) for request in reply.json["requests"]]
    assert results[1:5] == [("trim", "done"), ("refuse", "error"), ("pass", "wall"), ("pass", "loop")]
    (model,) = reply.json["models"]
    assert (model["window"], model["tokens"], sum(model["parts"].values())) == (4096, 700, 700)
    assert "small for an agent" in reply.json["findings"][0]["message"]
    assert "invoice" in TASK["content"] and "invoice" not in reply.text


async def test_metrics(busy_proxy):
    families = text_string_to_metric_families((await busy_proxy.get("/versus/metrics")).text)
    samples = [sample for family in families for sample in family.samples]
    assert all(sample.name.startswith("versus_") for sample in samples)
    assert sum(s.value for s in samples if s.name == "versus_requests_total" and s.labels["action"] == "pass") == 3
    assert {sample.labels["model"] for sample in samples} == {"", "fake:latest"}


async def test_health_tells_the_proxy_from_ollama(fake_proxy, start_proxy, unused_tcp_port):
    assert (await (await fake_proxy()).get("/versus/health")).json["ollama"] == "reachable"
    alone = await start_proxy(f"127.0.0.1:{unused_tcp_port}")
    reply = await alone.get("/versus/health")
    assert (reply.status, reply.json) == (200, {"proxy": "up", "ollama": "unreachable"})
    assert (await alone.get("/versus/status")).json["ollama"] == "unreachable"


@pytest.mark.parametrize("number", ["99", "x", "", "9" * 5000])
async def test_a_request_that_is_not_kept_is_a_404(fake_proxy, number):
    assert (await (await fake_proxy()).get(f"/versus/requests/{number}")).status == 404


async def test_a_chat_without_the_key_is_on_the_page(fake_proxy):
    proxy = await fake_proxy(api_key="sesame")
    await proxy.chat(say("fake"))
    status = (await proxy.get("/versus/status", headers={"x-api-key": "sesame"})).json
    assert "401 Unauthorized: this proxy needs its API key" in status["findings"][0]["message"]


async def test_an_api_key_guards_every_route_but_health(fake_proxy):
    async def echo(request):
        seen.append(request.headers)
        return await proxy.upstream.answer(request, b"", {})

    proxy, seen = await fake_proxy(api_key="sesame"), []
    proxy.upstream.routes["/api/version"] = echo
    assert (await proxy.get("/versus/health")).status == 200
    for path in (
        "/",
        "/api/tags",
        "/v1/models",
        "/versus/",
        "/versus/status",
        "/versus/metrics",
        "/versus/requests/1",
        "/versus/health/../status",
    ):
        assert (await proxy.get(path, headers={"Authorization": "Bearer wrong"})).status == 401
    assert (await proxy.chat(say("fake"))).status == 401 and not proxy.upstream.generations

    basic = f"Basic {b64encode(b'any:sesame').decode()}"
    for headers in ({"Authorization": "Bearer sesame"}, {"x-api-key": "sesame"}, {"Authorization": basic}):
        assert (await proxy.get("/api/version", headers=headers)).status == 200
        assert not {"Authorization", "X-Api-Key"} & {name.title() for name in seen[-1]}
