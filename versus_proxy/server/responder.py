"""Writes one reply to the client, streamed or whole, in the client's dialect."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import web

from versus_proxy.chat import Json, ProxyError
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.chunks import merge_chunks
from versus_proxy.exchange import Exchange
from versus_proxy.server.bodies import json_response

KEEP_ALIVE_SECONDS = 5.0
# Clients give up on a status after 300 s. By now Ollama would have refused, so it can be 200.
START_ANYWAY_SECONDS = 240.0


class Responder:
    """The status stays open until the first chunk, so that any refusal is a plain 400.

    The end of the reply waits for `close`, so that a client that has seen it finds the exchange logged.
    """

    def __init__(self, request: web.Request, dialect: Dialect, exchange: Exchange) -> None:
        self.streaming = False
        self._request = request
        self._dialect = dialect
        self._exchange = exchange
        self._response: web.StreamResponse | None = None
        self._held: list[Json] = []
        self._end = b""
        self._last_write = time.monotonic()

    async def send(self, chunk: Json) -> None:
        if not self.streaming or chunk.get("done"):
            self._held.append(chunk)
        elif data := self._dialect.encode_chunk(chunk):
            await self._write(data)

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """A long tool call yields no bytes for minutes."""
        beating = asyncio.create_task(self._beat()) if self.streaming and self._dialect.translated else None
        try:
            yield
        finally:
            if beating:
                beating.cancel()

    def finish(self) -> None:
        if self.streaming:
            self._end_stream(b"".join(map(self._dialect.encode_chunk, self._held)))
        else:
            self._whole(self._dialect.encode_reply(merge_chunks(self._held)), 200)

    def fail(self, error: ProxyError) -> None:
        self._exchange.ending, self._exchange.error = "error", error
        if self._response is None:
            self._whole(self._dialect.encode_error(error), error.status)
        else:
            self._end_stream(self._dialect.encode_stream_error(error))

    def relayed(self, response: web.StreamResponse) -> None:
        """Something else has written the reply."""
        self._response = response

    async def close(self) -> web.StreamResponse:
        response = self._stream()
        if self._end:
            await response.prepare(self._request)
            await response.write(self._end)
        return response

    def _whole(self, body: Json, status: int) -> None:
        self._response = json_response(body, status, self._exchange.headers())
        self._exchange.answered(self._response.status, self._response.headers, self._response.body)

    def _end_stream(self, data: bytes) -> None:
        self._stream()
        self._end = data
        self._exchange.wrote(data)

    def _stream(self) -> web.StreamResponse:
        if self._response is None:
            headers = self._exchange.headers() | {"Content-Type": self._dialect.stream_type}
            self._response = web.StreamResponse(headers=headers)
            self._exchange.answered(200, headers)
        return self._response

    async def _write(self, data: bytes) -> None:
        stream, self._last_write = self._stream(), time.monotonic()
        self._exchange.wrote(data)
        if not stream.prepared:
            await stream.prepare(self._request)
        await stream.write(data)

    async def _beat(self) -> None:
        # The handler learns of a hang-up by itself.
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS / 5)
                patience = START_ANYWAY_SECONDS if self._response is None else KEEP_ALIVE_SECONDS
                if time.monotonic() - self._last_write >= patience:
                    await self._write(self._dialect.keep_alive())
