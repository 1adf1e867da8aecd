"""Proxies under test."""

import asyncio
import io
import json
from dataclasses import dataclass

import aiohttp
import pytest
from aiohttp.test_utils import TestClient

from tests.upstreams import StandIn, Tap
from versus_proxy.server.app import create_app
from versus_proxy.server.log import make_logger
from versus_proxy.settings import Settings


@dataclass
class Reply:
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def lines(self):
        return [json.loads(line) for line in self.text.split("\n") if line]

    @property
    def action(self):
        return self.headers.get("X-Versus-Action")


async def post(url, body, method="POST", **more):
    data = io.BytesIO(body if isinstance(body, bytes) else json.dumps(body).encode()) if body is not None else None
    async with aiohttp.request(method, url, data=data, **more) as response:
        return Reply(response.status, response.headers, await response.text())


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


@dataclass
class RunningProxy:
    client: TestClient
    upstream: object
    output: io.StringIO
    upstream_url: str

    @property
    def url(self):
        return str(self.client.make_url("")).rstrip("/")

    @property
    def log(self):
        return [json.loads(line) for line in self.output.getvalue().splitlines()]

    def logged(self, words):
        return [line for line in self.log if words in line["event"]]

    async def post(self, path, body, **more):
        return await post(self.url + path, body, **more)

    async def get(self, path, **more):
        return await post(self.url + path, None, "GET", **more)

    async def chat(self, body, **more):
        return await self.post("/api/chat", body, **more)

    async def prompt(self, body):
        """What the model would read."""
        return rendered(await self.chat(body | {"_debug_render_only": True}))


def rendered(reply):
    return reply.json["_debug_info"]["rendered_template"]


@pytest.fixture
def start_proxy(aiohttp_client, aiohttp_server, tmp_path):
    """Starts a proxy in front of a URL, a tap or a stand-in."""

    async def start(upstream, **settings):
        url = upstream if isinstance(upstream, str) else str((await aiohttp_server(upstream.app)).make_url(""))
        output = io.StringIO()
        settings = Settings(**{"upstream": url, "state_dir": tmp_path / "state"} | settings)
        return RunningProxy(
            await aiohttp_client(create_app(settings, make_logger("json", output))), upstream, output, url
        )

    return start


@pytest.fixture
def live_proxy(start_proxy, server):
    """Starts a proxy in front of the real server, with a tap between them."""
    return lambda **settings: start_proxy(Tap(server.url), **settings)


@pytest.fixture
def fake_proxy(start_proxy):
    return lambda upstream_url=None, **settings: start_proxy(upstream_url or StandIn(), **settings)
