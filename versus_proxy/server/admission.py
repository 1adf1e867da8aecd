"""Who may talk to the proxy.

Ollama checks Host and Origin against DNS rebinding and foreign pages. It only ever sees ours, so we do it.
"""

import ipaddress
import secrets
import socket
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress

from aiohttp import web
from yarl import URL

from versus_proxy.chat import ProxyError
from versus_proxy.settings import Settings
from versus_proxy.settings.schema import matches
from versus_proxy.settings.values import is_loopback

LOCAL_NAMES = ("", "localhost", "*.localhost", "*.local", "*.internal")
LOCAL_ORIGINS = (
    *(
        f"{scheme}://{host}{port}"
        for scheme in ("http", "https")
        for host in ("localhost", "127.0.0.1", "0.0.0.0")
        for port in ("", ":*")
    ),
    *("app://*", "file://*", "tauri://*", "vscode-webview://*", "vscode-file://*"),
)


def new_via() -> str:
    """Make this proxy's name for `Via`, so that it knows a request of its own when one comes back."""
    return f"1.1 versus-proxy-{secrets.token_hex(6)}"


class Admission:
    """Checks a request's host, origin and key."""

    def __init__(self, settings: Settings, via: str) -> None:
        self._names = (*LOCAL_NAMES, socket.gethostname(), *settings.allowed_hosts)
        self._origins = (*LOCAL_ORIGINS, *(origin.rstrip("/") for origin in settings.allowed_origins))
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else b""
        self._exposed = not is_loopback(settings.host)
        self._via = via
        self._upstream = settings.upstream_address

    def check(self, request: web.Request) -> None:
        if self._via in request.headers.get("Via", ""):
            raise ProxyError(f"the upstream {self._upstream} is this proxy itself; point --upstream at Ollama", 508)
        if not self._host_allowed(host := request.headers.get("Host", "")):
            raise ProxyError(f"the host {host!r} is not allowed; add its name to allowed_hosts", 403)
        if not self._origin_allowed(request):
            raise ProxyError(f"the origin {request.headers['Origin']!r} is not allowed; add it to allowed_origins", 403)

    def check_key(self, request: web.Request) -> None:
        if self._key and not any(secrets.compare_digest(given, self._key) for given in _keys_in(request)):
            raise ProxyError("this proxy needs its API key, as a bearer token or in x-api-key", 401, "invalid_api_key")

    @property
    def own_headers(self) -> frozenset[str]:
        """The headers that carry our API key, and are not passed on to Ollama."""
        return frozenset(["authorization", "x-api-key"] if self._key else [])

    def preflight(self, request: web.Request) -> web.Response | None:
        if request.method != "OPTIONS" or "Origin" not in request.headers:
            return None
        headers = {
            "Access-Control-Allow-Methods": "GET, POST, PUT, PATCH, DELETE, HEAD, OPTIONS",
            "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
            "Access-Control-Max-Age": "43200",
        }
        return web.Response(status=204, headers=headers)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        if self._key and response.status == 401:
            # A browser then asks for the key, as the password.
            response.headers["WWW-Authenticate"] = 'Basic realm="versus-proxy"'
        if "Origin" in request.headers and self._origin_allowed(request):
            response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
            response.headers["Access-Control-Expose-Headers"] = "*"
            response.headers.add("Vary", "Origin")

    def _host_allowed(self, header: str) -> bool:
        try:
            host = URL.build(authority=header).host or ""
        except ValueError:
            return False
        if matches(host, self._names) or matches(header, self._names):
            return True
        try:
            return not ipaddress.ip_address(host).is_global or self._exposed
        except ValueError:
            # Containers reach each other by bare service names, which public DNS can't rebind.
            return self._exposed and "." not in host

    def _origin_allowed(self, request: web.Request) -> bool:
        origin = request.headers.get("Origin", "")
        same = origin.partition("://")[2] == request.headers.get("Host")
        return not origin or same or matches(origin, self._origins)


def _keys_in(request: web.Request) -> Iterator[bytes]:
    yield request.headers.get("X-Api-Key", "").encode(errors="surrogateescape")
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    with suppress(ValueError):
        yield b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.strip().encode()
