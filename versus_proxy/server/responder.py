"""Writes one reply to the client, streamed or whole, in the client's dialect."""

from aiohttp import web

from versus_proxy.chat import Json, ProxyError
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.chunks import merge_chunks
from versus_proxy.exchange import Exchange
from versus_proxy.server.bodies import json_response


class Responder:
    """The status stays open until the first chunk, so that any refusal is a plain 400."""

    def __init__(self, request: web.Request, dialect: Dialect, exchange: Exchange) -> None:
        self.streaming = False
        self._request = request
        self._dialect = dialect
        self._exchange = exchange
        self._stream: web.StreamResponse | None = None
        self._held: list[Json] = []

    async def send(self, chunk: Json) -> None:
        if self.streaming:
            await self._write(self._dialect.encode_chunk(chunk))
        else:
            self._held.append(chunk)

    def finish(self) -> web.StreamResponse:
        if self._stream is not None:
            return self._stream
        return self._whole(self._dialect.encode_reply(merge_chunks(self._held)), 200)

    async def fail(self, error: ProxyError) -> web.StreamResponse:
        self._exchange.ending, self._exchange.error = "error", error
        if self._stream is None:
            return self._whole(self._dialect.encode_error(error), error.status)
        await self._write(self._dialect.encode_stream_error(error))
        return self._stream

    def _whole(self, body: Json, status: int) -> web.Response:
        self._exchange.status = status
        return json_response(body, status, self._exchange.headers())

    async def _write(self, data: bytes) -> None:
        if self._stream is None:
            headers = self._exchange.headers() | {"Content-Type": self._dialect.stream_type}
            self._stream = web.StreamResponse(headers=headers)
            self._exchange.status = 200
            await self._stream.prepare(self._request)
        if data:
            await self._stream.write(data)
