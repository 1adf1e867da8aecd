import pytest

from tests.conversations import say
from tests.fixtures import post

HOSTS = ["localhost:1", "a.localhost", "box.local", "host.docker.internal:9", "10.1.2.3", "[::1]:5", "evil.example",
         "localhost.evil.example", "8.8.8.8", "somebox"]  # fmt: skip
ORIGINS = ["http://localhost:3000", "https://127.0.0.1", "vscode-webview://abc", "app://x", "https://evil.example",
           "http://localhost.evil.example", "null", "chrome-extension://abc"]  # fmt: skip


async def test_host_and_origin_are_judged_as_ollama_judges_them(ollama, start_proxy):
    proxy = await start_proxy(ollama.url)
    verdicts = set()
    for headers in [*({"Host": host} for host in HOSTS), *({"Origin": origin} for origin in ORIGINS)]:
        alone = await post(f"{ollama.url}/api/version", None, "GET", headers=headers)
        ours = await proxy.get("/api/version", headers=headers)
        allow = "Access-Control-Allow-Origin"
        assert (ours.status, ours.headers.get(allow)) == (alone.status, alone.headers.get(allow)), headers
        verdicts.add(ours.status)
    assert verdicts == {200, 403}


@pytest.mark.parametrize("path", ["/api/chat", "/api/show", "/versus/count", "/api/pull"])
async def test_every_route_is_checked(fake_proxy, path):
    proxy = await fake_proxy()
    reply = await proxy.post(path, say("fake"), headers={"Host": "evil.example"})
    assert reply.status == 403 and "allowed_hosts" in reply.json["error"]
    assert not proxy.upstream.requests


async def test_more_names_can_be_allowed(fake_proxy):
    proxy = await fake_proxy(allowed_hosts="*.lab.example", allowed_origins=["https://app.example"])
    headers = {"Host": "gpu.lab.example:11435", "Origin": "https://app.example"}
    assert (await proxy.chat(say("fake"), headers=headers)).headers["Access-Control-Allow-Origin"] == headers["Origin"]
    asking = headers | {"Access-Control-Request-Headers": "content-type"}
    preflight = await proxy.post("/api/chat", None, method="OPTIONS", headers=asking)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "content-type")


async def test_beyond_loopback_service_names_pass_but_public_names_still_do_not(fake_proxy):
    proxy = await fake_proxy(host="0.0.0.0")
    assert (await proxy.get("/api/tags", headers={"Host": "versus-proxy:11435"})).status == 200
    assert (await proxy.get("/api/tags", headers={"Host": "evil.example"})).status == 403
