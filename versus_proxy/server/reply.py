"""Writes one reply to the client, whole or streamed, and notes it in the exchange."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from aiohttp import web

from versus_proxy.chat import Json, ProxyError
from versus_proxy.chat.events import Event, Finished
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import NativeChat
from versus_proxy.exchange import Exchange
from versus_proxy.server.bodies import json_response

KEEP_ALIVE_SECONDS = 5.0
CHECKS_PER_KEEP_ALIVE = 5
# A refusal that comes later than this has to be an error inside the stream.
START_ANYWAY_SECONDS = 15.0
# With repairs off, only the OpenAI and Anthropic streams are kept alive, and only just before most clients give up.
LATEST_START_SECONDS = 240.0


def whole_reply(exchange: Exchange, body: Json) -> web.Response:
    _note_ending(exchange)
    return _whole(exchange, body, HTTPStatus.OK)


def error_reply(exchange: Exchange, dialect: Dialect, error: ProxyError) -> web.Response:
    _note_error(exchange, error)
    return _whole(exchange, dialect.encode_error(error), error.status)


class _HeldEndResponse(web.StreamResponse):
    """A stream whose last bytes wait until the handler has returned."""

    end = b""

    async def write_eof(self, data: bytes = b"") -> None:
        await super().write_eof(self.end + data)


class StreamedReply:
    """Streams a turn's events in the client's dialect.

    The status stays open until the first event, so that any refusal is a plain 400.
    """

    def __init__(self, request: web.Request, dialect: Dialect, exchange: Exchange) -> None:
        self.response = _HeldEndResponse()
        self.started = False
        self._request = request
        self._dialect = dialect
        self._exchange = exchange
        self._last_write = time.monotonic()

    async def send(self, events: list[Event]) -> None:
        self._start()
        data = self._dialect.encode_events(events)
        if isinstance(events[-1], Finished):
            _note_ending(self._exchange)
            self._end_with(data)
        elif data:
            await self._write(data)

    def fail(self, error: ProxyError) -> None:
        _note_error(self._exchange, error)
        self._end_with(self._dialect.encode_stream_error(error))

    @contextmanager
    def kept_alive(self, *, eagerly: bool) -> Iterator[None]:
        """Loading a model, or a long tool call, yields no bytes for minutes."""
        if not eagerly and isinstance(self._dialect, NativeChat):
            yield
            return
        start_after = START_ANYWAY_SECONDS if eagerly else LATEST_START_SECONDS
        beating = asyncio.create_task(self._beat(start_after))
        try:
            yield
        finally:
            beating.cancel()

    def _start(self) -> None:
        if self.started:
            return
        self.started = True
        headers = self._exchange.headers() | {"Content-Type": self._dialect.stream_type}
        self.response.headers.update(headers)
        self._exchange.answered(HTTPStatus.OK.value, headers)
        if self._exchange.turn:
            self._dialect.prompt_tokens = self._exchange.turn.expected_prompt_tokens

    def _end_with(self, data: bytes) -> None:
        self.response.end = data
        self._exchange.wrote(data)

    async def _write(self, data: bytes) -> None:
        self._last_write = time.monotonic()
        self._exchange.wrote(data)
        if not self.response.prepared:
            await self.response.prepare(self._request)
        await self.response.write(data)

    async def _beat(self, start_after: float) -> None:
        # The handler learns of a hang-up by itself.
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS / CHECKS_PER_KEEP_ALIVE)
                patience = KEEP_ALIVE_SECONDS if self.started else start_after
                if time.monotonic() - self._last_write >= patience:
                    self._start()
                    await self._write(self._dialect.keep_alive())


def _whole(exchange: Exchange, body: Json, status: int) -> web.Response:
    response = json_response(body, status, exchange.headers())
    exchange.answered(response.status, response.headers, response.body)
    return response


def _note_ending(exchange: Exchange) -> None:
    exchange.ending = exchange.turn.ending if exchange.turn and exchange.turn.ending else "done"


def _note_error(exchange: Exchange, error: ProxyError) -> None:
    exchange.ending = "error"
    exchange.error = error
