"""The only HTTP client."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import aiohttp
from yarl import URL

from versus_proxy.chat import Json, to_json
from versus_proxy.chat.threads import in_thread_if_large
from versus_proxy.upstream.chunks import parse_answer
from versus_proxy.upstream.failures import UnreachableError, error_from_response

CONNECT_SECONDS = 10
JSON_BODY = {"Content-Type": "application/json"}

# Is shown the status and each piece of a reply.
Tap = Callable[[int, bytes], None]


@dataclass(frozen=True, slots=True)
class Client:
    """Makes HTTP requests of one server."""

    title: ClassVar[str] = "Ollama"
    # Routes that only `call` can answer, because the server lacks them.
    answered_here: ClassVar[tuple[str, ...]] = ()

    # For questions, which do no harm when they are asked twice.
    kept_connections: aiohttp.ClientSession
    # For all else. On a kept connection we couldn't tell one that had gone stale from an Ollama that died at work.
    fresh_connections: aiohttp.ClientSession
    url: URL
    via: str
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    @asynccontextmanager
    async def connect(cls, upstream: str, via: str = "1.1 versus-proxy") -> AsyncIterator[Self]:
        async with _session(force_close=False) as kept, _session(force_close=True) as fresh:
            yield cls(kept, fresh, URL(upstream), via)

    @classmethod
    def like(cls, other: "Client") -> Self:
        return cls(other.kept_connections, other.fresh_connections, other.url, other.via)

    @property
    def address(self) -> str:
        return str(self.url.with_user(None))

    def on_behalf(self, headers: Mapping[str, str]) -> Self:
        """Copy the client, to send one request's own headers, such as a gateway's credentials."""
        return replace(self, headers=headers)

    def credentials(self) -> Mapping[str, str]:
        """Make a header of the credentials in the upstream's address. They replace a client's."""
        if not (self.url.user or self.url.password):
            return {}
        return {"Authorization": aiohttp.encode_basic_auth(self.url.user or "", self.url.password or "")}

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        data: object = None,
        headers: Mapping[str, str] | None = None,
        *,
        repeatable: bool = False,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request. Leaving the block early closes the connection, which stops a generation."""
        url = URL(self.address.rstrip("/") + path, encoded=True)
        sent = {name.title(): value for name, value in {**self.headers, **(headers or {})}.items()}
        sent |= self.credentials()
        sent["Via"] = ", ".join(filter(None, [sent.get("Via"), self.via]))

        async def send(session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
            if session.closed:
                raise UnreachableError("the proxy is shutting down", 503)
            return await session.request(method, url, data=data, headers=sent, allow_redirects=False)

        try:
            try:
                response = await send(self.kept_connections if repeatable else self.fresh_connections)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
                # A kept connection may have gone stale, and aiohttp won't repeat a POST by itself.
                if not repeatable or isinstance(error, aiohttp.ClientConnectorError):
                    raise
                response = await send(self.fresh_connections)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UnreachableError(f"can't reach {self.title} at {self.address}: {_reason(error)}", 502) from error
        async with response:
            yield response

    async def read(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        try:
            async for data in response.content.iter_any():
                yield data
        except aiohttp.ClientError as error:
            raise self.went_away() from error

    def went_away(self) -> UnreachableError:
        return UnreachableError(f"{self.title} at {self.address} went away in the middle of its reply", 502)

    async def call(self, path: str, body: Json | None = None) -> Json:
        """GET `path`, or POST `body` to it."""
        method, data = ("GET", None) if body is None else ("POST", self.encoded(body))
        async with self.open(method, path, data, JSON_BODY, repeatable=True) as response:
            raw = await self.body_or_error(response)
        return await in_thread_if_large(lambda: parse_answer(raw, self.address), len(raw))

    def encoded(self, body: Json) -> bytes:
        return to_json(body)

    async def body_or_error(self, response: aiohttp.ClientResponse, tap: Tap | None = None) -> bytes:
        """Read the whole body, and raise if the status is an error."""
        raw = b"".join([data async for data in self.read(response)])
        if tap:
            tap(response.status, raw)
        if response.status == 200:
            return raw
        otherwise = f"{self.address} answered {response.status} {response.reason} to {response.url.path}"
        raise error_from_response(raw, response.status, otherwise)


def _session(*, force_close: bool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=force_close),
        # Loading and prefill are silent for minutes.
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )


def _reason(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the name does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, ConnectionRefusedError):
        return "connection refused; is it running?"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "it closed the connection without an answer; its log may say why"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error) or type(error).__name__
