"""Serves a recording as if it were Ollama."""

import asyncio
import time

from aiohttp import web

from versus_proxy.chat import ProxyError
from versus_proxy.recording.library import Library
from versus_proxy.recording.matching import Take
from versus_proxy.recording.recorder import read_as_json
from versus_proxy.server.admission import Admission, new_via
from versus_proxy.server.bodies import address_of, json_response, read_body
from versus_proxy.server.listening import catch_all
from versus_proxy.settings import Settings


def create_replay_app(library: Library, settings: Settings, speed: float | None = None) -> web.Application:
    """Make the replay server. With no `speed`, every chunk is sent at once."""
    admission = Admission(settings, new_via())

    async def handle(request: web.Request) -> web.StreamResponse:
        address = address_of(request)
        try:
            admission.check(request)
            if (preflight := admission.preflight(request)) is not None:
                return preflight
            if address.route == "/":
                return web.Response(text="Ollama is running")
            body = read_as_json(await read_body(request))
            take = library.answer(request.method, address.route, body, for_proxy=is_from_a_proxy(request))
            return await play(request, take, speed)
        except ProxyError as error:
            return json_response(address.dialect().encode_error(error), error.status)
        except ConnectionError:
            raise asyncio.CancelledError from None

    app = catch_all(handle)
    app.on_response_prepare.append(admission.add_headers)
    return app


def is_from_a_proxy(request: web.Request) -> bool:
    return "versus-proxy" in request.headers.get("Via", "")


async def play(request: web.Request, take: Take, speed: float | None = None) -> web.StreamResponse:
    started = time.perf_counter()
    response = web.StreamResponse(status=take.response.status, headers=take.response.headers)
    chunks = [(at, text.encode(errors="surrogateescape")) for at, text in take.response.chunks]
    if response.content_type == "application/json" and take.finished:
        response.content_length = sum(len(data) for _, data in chunks)
    for milliseconds, data in chunks:
        if speed:
            await asyncio.sleep(started + milliseconds / 1000 / speed - time.perf_counter())
        await response.prepare(request)
        await response.write(data)
    if not take.finished and request.transport:
        # The recorded client hung up here, and returning would look like a clean end.
        request.transport.close()
    return response
