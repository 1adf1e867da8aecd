"""What tests put behind the proxy: a tap on a real Ollama, or a stand-in for faults it can't be made to show."""

import json

import aiohttp
from aiohttp import web


class Upstream:
    """Notes every request. A test sets `reply` to answer generations itself, or `edit` to change other replies."""

    def __init__(self):
        self.requests = []
        self.reply = None
        self.edit = {}
        self.routes = {}
        self.app = web.Application(client_max_size=2**27, handler_args={"handler_cancellation": True})
        self.app.router.add_route("*", "/{path:.*}", self.handle)

    @property
    def generations(self):
        return [body for path, body in self.requests if is_generation(path, body)]

    @property
    def renders(self):
        return [body for _, body in self.requests if body.get("_debug_render_only")]

    async def handle(self, request):
        if request.path in self.routes:
            return await self.routes[request.path](request)
        raw = await request.read()
        body = json.loads(raw) if raw.startswith(b"{") else {}
        self.requests.append((request.path, body))
        if self.reply and is_generation(request.path, body):
            return await self.reply(request, body)
        return await self.answer(request, raw, body)


class Tap(Upstream):
    def __init__(self, url):
        super().__init__()
        self.url = url

    async def answer(self, request, raw, body):
        headers = {"Content-Type": "application/json"}
        async with aiohttp.request(
            request.method, self.url + request.path_qs, data=raw or None, headers=headers
        ) as real:
            if request.path in self.edit:
                chunks = map(json.loads, (await real.read()).splitlines())
                lines = [json.dumps(self.edit[request.path](chunk)) for chunk in chunks]
                return web.Response(text="\n".join(lines), status=real.status, content_type=real.content_type)
            response = web.StreamResponse(status=real.status, headers={"Content-Type": real.content_type})
            await response.prepare(request)
            async for data in real.content.iter_any():
                await response.write(data)
            return response


class StandIn(Upstream):
    """One model, `fake`, with no vocabulary and no rendering, loaded with a window of 4096."""

    def __init__(self):
        super().__init__()
        tag = {"name": "fake:latest", "model": "fake:latest", "digest": "f00d", "details": {}}
        self.answers = {
            "/api/version": {"version": "0.24.0"},
            "/api/tags": {"models": [tag]},
            "/api/ps": {"models": [tag | {"context_length": 4096}]},
            "/api/show": {
                "model_info": {"general.architecture": "fake", "fake.context_length": 262144},
                "capabilities": ["completion", "tools"],
            },
        }

    async def answer(self, request, raw, body):
        if request.path in self.answers:
            return web.json_response(self.answers[request.path])
        return (
            await streamed(request, piece("Hi"), last())
            if is_generation(request.path, body)
            else web.json_response(last())
        )


def is_generation(path, body):
    asks = body.get("messages") or body.get("prompt")
    paths = ("/api/chat", "/api/generate", "/v1/chat/completions")
    return path in paths and bool(asks) and not body.get("_debug_render_only")


def piece(content="", **message):
    return {"model": "fake", "message": {"role": "assistant", "content": content, **message}, "done": False}


def last(prompt_tokens=10, reason="stop", reply_tokens=1):
    return piece() | {
        "done": True,
        "done_reason": reason,
        "prompt_eval_count": prompt_tokens,
        "eval_count": reply_tokens,
    }


async def streamed(request, *chunks):
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(request)
    for chunk in chunks:
        await response.write(json.dumps(chunk).encode() + b"\n")
    return response


def replying(*chunks):
    return lambda request, _: streamed(request, *chunks)


def asked_nothing_of_a_model(proxy):
    """The proxy may have asked which server this is."""
    return {path for path, _ in proxy.upstream.requests} <= {"/api/version"}
