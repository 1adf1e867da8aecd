"""One request while it is being served. All that changes about it is changed here, and `exchange` reports it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Literal

from aiohttp import web

from versus_proxy.chat import Chat, Json, ProxyError, to_json
from versus_proxy.chat.events import Event, Finished
from versus_proxy.chat.threads import LARGE_TO_READ, in_thread_if_large
from versus_proxy.chat.wire import parse_request
from versus_proxy.dialects.native import NativeChat, model_name
from versus_proxy.exchange import Exchange, Reply, Transcript
from versus_proxy.guard.decisions import Unguarded
from versus_proxy.history.callers import origin_of
from versus_proxy.server.bodies import ABOUT_THE_BODY, BODY, address_of, end_to_end, json_response, read_body
from versus_proxy.turn.faults import Ending
from versus_proxy.turn.turn import Turn, ending_of
from versus_proxy.upstream.catalog import is_cloud
from versus_proxy.upstream.client import Client, Tap
from versus_proxy.upstream.failures import UnreachableError
from versus_proxy.upstream.live import LiveUpstream
from versus_proxy.upstream.model import Model

KEEP_ALIVE_SECONDS = 5.0
CHECKS_PER_KEEP_ALIVE = 5
# A refusal that comes later than this has to be an error inside the stream.
START_ANYWAY_SECONDS = 15.0
# With repairs off, only the OpenAI and Anthropic streams are kept alive, and only just before most clients give up.
LATEST_START_SECONDS = 240.0


class _HeldEndResponse(web.StreamResponse):
    """A stream whose last bytes wait until the handler has returned."""

    end = b""

    async def write_eof(self, data: bytes = b"") -> None:
        await super().write_eof(self.end + data)


class Tape:
    """Notes each generation for the recording.

    It is apart from `Visit`, since the guard holds it: a cycle would keep a large request in memory after its reply.
    """

    def __init__(self) -> None:
        self.generations: list[tuple[Json, Reply]] = []
        self._start = time.perf_counter()

    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    def tap_for(self, chat: Chat) -> Tap:
        """Note a generation, and return the function that notes its reply."""
        reply = Reply()
        self.generations.append((chat.body, reply))

        def tap(status: int, data: bytes) -> None:
            reply.status = status
            reply.chunks.append((self.elapsed(), data))

        return tap


class Visit:
    """Reads one request, and writes its answer in one of four ways: `answer`, `fail`, `run` or `relay`."""

    def __init__(self, request: web.Request, upstream_address: str, *, is_chat: bool, is_recorded: bool) -> None:
        self.request = request
        self.address = address_of(request)
        self._dialect = self.address.dialect()
        self._upstream_address = upstream_address
        self._is_chat = is_chat
        self._is_recorded = is_recorded
        self._started = time.time()
        self.tape = Tape()
        self._last_write = time.perf_counter()

        self._origin = origin_of(request.headers, None)
        self._model = ""
        self._chat: Chat | None = None
        # One for each choice of the reply that has begun.
        self._turns: list[Turn] = []
        self._estimate: Unguarded | None = None
        self._is_unguarded = False

        self._reply = Reply()
        # It stays a hang-up unless something ends it first.
        self._ending: Ending | Literal["error", "hang-up"] = "hang-up"
        self._error: ProxyError | None = None

    def exchange(self) -> Exchange:
        request, turns = self.request, self._turns
        body = request.get(BODY, b"")
        path = self.address.target.partition("?")[0]
        transcript = Transcript(request.method, path, request.headers, body, self._reply, self.tape.generations)
        has_chat = self._chat and self._chat.messages and (turns or self._estimate or self._error)
        return Exchange(
            dialect=self._dialect.name if self._is_chat else None,
            origin=self._origin,
            profile=self.address.profile,
            upstream_address=self._upstream_address,
            started=self._started,
            seconds=self.tape.elapsed(),
            request_bytes=len(body),
            model=self._model,
            chat=self._chat if has_chat else None,
            decisions=[self._estimate] if self._estimate else [one for turn in turns for one in turn.decisions],
            outcomes=[one for turn in turns for one in turn.outcomes],
            repairs=[one for turn in turns for one in turn.repairs],
            notices=list(dict.fromkeys(one for turn in turns for one in turn.notices)),
            unguarded=self._is_unguarded,
            status=self._reply.status,
            ending=self._ending,
            error=self._error,
            transcript=transcript if self._is_recorded else None,
        )

    async def read_chat(self, upstream: LiveUpstream) -> Chat | None:
        """Decode the request. None for one that is not ours to judge, such as a cloud model's."""
        raw = await read_body(self.request)

        def decode() -> None:
            body = parse_request(raw)
            if upstream.unnamed_model and not body.get("model"):
                body["model"] = upstream.unnamed_model
            self._model = model_name(body)
            if not is_cloud(self._model) and self.address.route not in upstream.relayed_routes:
                self._chat = replace(self._dialect.decode(body), sent_bytes=len(raw))
                self._origin = origin_of(self.request.headers, self._chat)

        await in_thread_if_large(decode, len(raw), LARGE_TO_READ)
        return self._chat

    def answer(self, body: Json) -> web.Response:
        self._note_done()
        return self._whole(body, HTTPStatus.OK.value)

    def fail(self, error: ProxyError) -> web.Response:
        self._note_error(error)
        return self._whole(self._dialect.encode_error(error), error.status)

    async def run(self, turns: list[Turn], model: Model, *, keeps_alive_eagerly: bool) -> web.StreamResponse:
        """Answer with each turn's reply as one choice.

        A stream's status stays open until its first event, so a refusal is a plain 400.
        """
        first = turns[0]
        self._dialect.begin_reply(
            lambda: first.expected_prompt_tokens, first.was_trimmed, is_llama_server=model.speaks_openai
        )
        if not first.chat.stream or first.chat.renders_only:
            reply: list[Event] = []
            for turn in turns:
                self._turns.append(turn)
                reply += await turn.whole_reply()
            return self.answer(self._dialect.encode_reply(reply))
        stream = _HeldEndResponse()
        try:
            with as_proxy_errors(), self._kept_alive(stream, keeps_alive_eagerly):
                for turn in turns:
                    await self._stream_turn(turn, stream, is_last=turn is turns[-1])
        except ProxyError as error:
            if not self._reply.status:
                raise
            self._note_error(error)
            stream.end = self._noted(self._dialect.encode_stream_error(error))
        return stream

    async def relay(self, server: Client, estimate: Unguarded | None = None) -> web.StreamResponse:
        """Stream the request to the server and its answer back, untouched and in constant memory."""
        request = self.request
        self._is_unguarded, self._estimate = self._is_chat, estimate
        if self.address.route in server.answered_here:
            return self.answer(await server.call(self.address.route))
        headers = {name: request.headers[name] for name in ABOUT_THE_BODY if name in request.headers}
        data: object = request.content if request.body_exists else None
        if BODY in request:
            # The body has been read and decompressed.
            data = request[BODY] or None
            headers = {"Content-Type": request.headers.get("Content-Type", "application/json")}
        async with server.open(request.method, self.address.target, data, headers) as answer:
            response = web.StreamResponse(status=answer.status, headers=end_to_end(answer.headers))
            self._note_head(response)
            await response.prepare(request)
            try:
                async for piece in server.read(answer):
                    await self._write(response, piece)
                self._ending = "done" if answer.ok else "error"
            except UnreachableError as error:
                self._note_error(error)
                if answer.content_type == "application/x-ndjson" and answer.content_length is None:
                    await response.write(b"\n" + to_json({"error": error.message}) + b"\n")
                # Returning would look like a clean end.
                if request.transport:
                    request.transport.close()
        return response

    async def _stream_turn(self, turn: Turn, stream: _HeldEndResponse, *, is_last: bool) -> None:
        self._turns.append(turn)
        async with aclosing(turn.run()) as running:
            async for events in running:
                self._start(stream)
                data = self._dialect.encode_events(events)
                if is_last and isinstance(events[-1], Finished):
                    self._note_done()
                    stream.end = self._noted(data)
                elif data:
                    await self._write(stream, data)

    def _whole(self, body: Json, status: int) -> web.Response:
        response = json_response(body, status)
        self._note_head(response)
        if isinstance(response.body, bytes):
            self._noted(response.body)
        return response

    def _start(self, stream: web.StreamResponse) -> None:
        if not self._reply.status:
            stream.headers["Content-Type"] = self._dialect.stream_type
            self._note_head(stream)

    async def _write(self, stream: web.StreamResponse, data: bytes) -> None:
        self._last_write = time.perf_counter()
        if not stream.prepared:
            await stream.prepare(self.request)
        await stream.write(self._noted(data))

    @contextmanager
    def _kept_alive(self, stream: web.StreamResponse, eagerly: bool) -> Iterator[None]:
        """Send empty events during a silence. Loading a model, or a long tool call, yields no bytes for minutes."""

        async def beat() -> None:
            # The handler learns of a hang-up by itself.
            with suppress(ConnectionError):
                while eagerly or not isinstance(self._dialect, NativeChat):
                    await asyncio.sleep(KEEP_ALIVE_SECONDS / CHECKS_PER_KEEP_ALIVE)
                    at_first = START_ANYWAY_SECONDS if eagerly else LATEST_START_SECONDS
                    if time.perf_counter() - self._last_write >= (
                        KEEP_ALIVE_SECONDS if self._reply.status else at_first
                    ):
                        self._start(stream)
                        await self._write(stream, self._dialect.keep_alive())

        beating = asyncio.create_task(beat())
        try:
            yield
        finally:
            beating.cancel()

    def _note_head(self, response: web.StreamResponse) -> None:
        """Add our headers, and note the head for the log and the recording."""
        response.headers.update(self.exchange().headers())
        self._reply = Reply(response.status, dict(response.headers))

    def _noted(self, data: bytes) -> bytes:
        if self._is_recorded:
            self._reply.chunks.append((self.tape.elapsed(), data))
        return data

    def _note_done(self) -> None:
        self._ending = ending_of(self._turns)

    def _note_error(self, error: ProxyError) -> None:
        self._ending, self._error = "error", error


@contextmanager
def as_proxy_errors() -> Iterator[None]:
    """Have a bug of ours reach the client in its own dialect, and the log with its cause."""
    try:
        yield
    except (ProxyError, ConnectionError, web.HTTPException):
        raise
    except Exception as error:
        message = f"versus-proxy failed with {type(error).__name__}. This is a bug in the proxy; its log has more"
        raise ProxyError(message, HTTPStatus.INTERNAL_SERVER_ERROR.value, "internal_error") from error
