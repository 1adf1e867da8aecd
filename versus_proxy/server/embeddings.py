"""Serves embeddings, and says when Ollama has embedded only the start of a text."""

import asyncio
import struct
from base64 import b64encode

from aiohttp import web
from structlog.typing import FilteringBoundLogger

from versus_proxy.chat import Json, ProxyError
from versus_proxy.chat.wire import LONGEST_NAME, Kind, fields, parse_request
from versus_proxy.guards import LiveGuard
from versus_proxy.server.bodies import MAX_BODY, read_body
from versus_proxy.server.visit import Visit
from versus_proxy.upstream.catalog import is_cloud
from versus_proxy.upstream.failures import PromptTooLongError

_FIELDS: dict[str, Kind] = {"model": str, "input": (str, list), "dimensions": int}
_FIELDS |= {"truncate": bool, "encoding_format": str}
_SHARED_BY_BOTH_ROUTES = ("model", "input", "dimensions", "truncate")


async def embed(log: FilteringBoundLogger, visit: Visit, guard: LiveGuard) -> web.StreamResponse:
    """Ask Ollama to refuse a text that it would cut. If it does, the client gets what it asked for, and is told."""
    ollama = guard.upstream.client
    given = await _ordinary_body(visit.request) if guard.upstream.manages_models else None
    if given is None:
        return await visit.relay(ollama)
    # Ollama's OpenAI route has no `truncate`, so that one is answered from the native route too.
    is_native = visit.address.route == "/api/embed"
    body = given if is_native else {name: given[name] for name in _SHARED_BY_BOTH_ROUTES if name in given}
    headers = {}
    try:
        answer = await ollama.call("/api/embed", body | {"truncate": False})
    except PromptTooLongError:
        if body.get("truncate") is False:
            raise
        answer = await ollama.call("/api/embed", body)
        headers["X-Versus-Truncated"] = "input"
        log.warning(
            "Ollama embedded only the start of a text that is longer than the model's window; send shorter pieces",
            model=body["model"][:LONGEST_NAME],
        )
    response = visit.answer(answer if is_native else await asyncio.to_thread(_as_openai, answer, given))
    response.headers.update(headers)
    return response


async def _ordinary_body(request: web.Request) -> Json | None:
    """Read a request for a local model. None for any other, of which Ollama words what is wrong with it."""
    if (request.content_length or 0) > MAX_BODY:
        return None
    raw = await read_body(request)
    try:
        body = fields(await asyncio.to_thread(parse_request, raw), _FIELDS, "")
    except ProxyError:
        return None
    is_whole = body.get("model") and body.get("input") and _encoding(body) in ("float", "base64")
    return body if is_whole and not is_cloud(body["model"]) else None


def _encoding(body: Json) -> str:
    return str(body.get("encoding_format") or "float").lower()


def _as_openai(answer: Json, given: Json) -> Json:
    vectors = answer.get("embeddings") or []
    if _encoding(given) == "base64":
        vectors = [b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode() for vector in vectors]
    data = [{"object": "embedding", "embedding": vector, "index": index} for index, vector in enumerate(vectors)]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), answer.get("prompt_eval_count", 0))
    return {"object": "list", "data": data, "model": given["model"], "usage": usage}
