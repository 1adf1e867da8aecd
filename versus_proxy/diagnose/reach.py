"""Why the upstream can't be used: nothing answers, it wants credentials, or it isn't Ollama."""

from http import HTTPStatus

from versus_proxy.chat import ProxyError
from versus_proxy.diagnose.findings import Finding
from versus_proxy.upstream.errors import NotJsonError, UnreachableError, UnusableError, unsupported

UNREACHABLE_FIX = """\
Start Ollama (`ollama serve`) or llama-server, or give its address with --upstream.
Windows: the Ollama app must be running. If Ollama is in WSL, localhost reaches it only while that distribution is up.
WSL: with NAT networking, 127.0.0.1 is not Windows. Set networkingMode=mirrored in .wslconfig, or set \
OLLAMA_HOST=0.0.0.0 on Windows and use the gateway that `ip route show default` prints.
Docker: 127.0.0.1 is the container itself. Use the service's name (http://ollama:11434), or \
http://host.docker.internal:11434 with OLLAMA_HOST=0.0.0.0 on the host."""
CREDENTIALS_FIX = (
    "A gateway in front of Ollama wants credentials. Put them in the upstream's URL (http://user:password@host), or "
    "have the client send them, which takes a proxy with no api_key of its own. For a cloud model, run `ollama signin`."
)
DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def reach_finding(error: ProxyError, address: str) -> Finding:
    """For an error of a request that every Ollama answers, such as that for its models. It quotes no answer."""
    if isinstance(error, UnusableError):
        return Finding("problem", error.cause, error.fix)
    if isinstance(error, UnreachableError) and not isinstance(error, NotJsonError):
        return Finding("problem", error.message, UNREACHABLE_FIX)
    if error.status in DENIED:
        return denied(address, error.status)
    if error.status == HTTPStatus.LOOP_DETECTED:
        return Finding("problem", f"{address} is not Ollama: it is this proxy itself.", unsupported(address).fix)
    if isinstance(error, NotJsonError) or error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
        return reach_finding(unsupported(address), address)
    return Finding("problem", f"{address} answers with status {error.status}.", UNREACHABLE_FIX)


def denied(address: str, status: int) -> Finding:
    return Finding("problem", f"{address} refuses us with {status} {HTTPStatus(status).phrase}.", CREDENTIALS_FIX)
