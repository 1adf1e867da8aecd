"""Reads a request's body, within a size limit, and picks the headers that are passed on."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Mapping

from aiohttp import web
from aiohttp.http import HttpProcessingError

from versus_proxy.chat import Json, ProxyError, to_json
from versus_proxy.compression import zstd
from versus_proxy.dialects.addresses import Address

MAX_BODY = 64 * 1024 * 1024
BODY = web.RequestKey("body", bytes)

HOP_BY_HOP = frozenset(
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"]
) | {"transfer-encoding", "upgrade"}
# Admission has dealt with these.
ANSWERED_HERE = frozenset(["host", "origin", "expect"])
ABOUT_THE_BODY = frozenset(["content-length", "content-type", "content-encoding", "accept-encoding"])


def address_of(request: web.Request) -> Address:
    return Address.of(request.rel_url.raw_path_qs)


async def read_body(request: web.Request) -> bytes:
    """Read and decompress the body. It can be asked for again."""
    if BODY not in request:
        request[BODY] = await _read(request)
    return request[BODY]


async def _read(request: web.Request) -> bytes:
    too_large = ProxyError(f"the request body is over the limit of {MAX_BODY >> 20} MiB", 413)
    if (request.content_length or 0) > MAX_BODY:
        raise too_large
    # BytesIO hands over its value without a copy.
    body = io.BytesIO()
    try:
        async for data in request.content.iter_any():
            body.write(data)
            if body.tell() > MAX_BODY:
                raise too_large
    except (web.RequestPayloadError, HttpProcessingError) as error:
        raise ProxyError(f"the request body can't be read: {error}") from None
    plain = body.getvalue()
    encoding = request.headers.get("Content-Encoding", "identity").strip().lower()
    if encoding != "identity":
        plain = await asyncio.to_thread(_decompress, plain, encoding)
    if len(plain) > MAX_BODY:
        raise too_large
    return plain


def json_response(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=to_json(body), status=status, content_type="application/json", charset="utf-8")


def _decompress(body: bytes, encoding: str) -> bytes:
    if encoding not in ("zstd", "gzip"):
        raise ProxyError(f"Content-Encoding {encoding!r} is not supported; use zstd, gzip or none", 415)
    try:
        with zstd.ZstdFile(io.BytesIO(body)) if encoding == "zstd" else gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            return file.read(MAX_BODY + 1)
    except (zstd.ZstdError, zlib.error, OSError, EOFError) as error:
        raise ProxyError(f"the request body is not valid {encoding}: {error}") from None


def end_to_end(headers: Mapping[str, str], also_without: frozenset[str] = frozenset()) -> list[tuple[str, str]]:
    named = {name.strip().lower() for name in headers.get("Connection", "").split(",")}
    dropped = HOP_BY_HOP | named | also_without
    return [(name, value) for name, value in headers.items() if name.lower() not in dropped]


def client_headers(request: web.Request, without: frozenset[str] = frozenset()) -> dict[str, str]:
    """Pick the client's headers that go with every call that we make for this request."""
    return dict(end_to_end(request.headers, ANSWERED_HERE | ABOUT_THE_BODY | without))
