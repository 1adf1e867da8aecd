"""What can be wrong with a server or a model, and what a user should do about it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Literal

from versus_proxy.chat import ProxyError
from versus_proxy.clients.windows import Fit
from versus_proxy.tokens.counter import ESTIMATE
from versus_proxy.upstream.counters import how_to_count_exactly
from versus_proxy.upstream.failures import NotJsonError, UnreachableError, UnusableError, unsupported
from versus_proxy.upstream.model import Model

# An agent's own system prompt and tools take 7k to 20k tokens.
SMALLEST_AGENT_WINDOW = 32768
COUNT_TOLERANCE = 0.01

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


@dataclass(frozen=True, slots=True)
class Finding:
    level: Literal["problem", "warning", "note"]
    message: str
    fix: str


@dataclass(frozen=True, slots=True)
class CountCheck:
    ours: int
    ollama: int
    label: str


@dataclass(slots=True)
class ModelReport:
    model: str
    trained_length: int | None = None
    vscode_assumes: int | None = None
    window: int | None = None
    window_source: str | None = None
    budget: int | None = None
    tokenizer: str | None = None
    tools: bool = False
    hybrid: bool = False
    # The share of the loaded model that is not on the GPU. None when it isn't loaded.
    cpu_share: float | None = None
    kv_bytes_per_1k: int | None = None
    verdict: str | None = None
    count_check: CountCheck | None = None
    # The names that `setup` knows them by. Empty if the window isn't known, or the model calls no tools.
    clients: dict[Fit, list[str]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def findings_of(report: ModelReport, model: Model) -> Iterator[Finding]:
    yield from _window_findings(report, model)
    if not report.tools:
        yield Finding("note", "It can't call tools.", "Give agents a model with the tools capability.")
    if report.hybrid:
        message = "It is a hybrid that can't shift its cache, so each change to the history is read again in full."
        yield Finding("note", message, "Keep on_overflow at trim, which changes the history rarely.")
    if report.cpu_share and report.cpu_share < 1:
        fix = "Lower --context-length, set OLLAMA_KV_CACHE_TYPE=q8_0 for Ollama, or use a smaller quantization."
        yield Finding("warning", f"{report.cpu_share:.0%} of it has spilled from the GPU to the CPU.", fix)
    if report.tokenizer == ESTIMATE:
        why = ", learned from Ollama's own, since its tokenizer.json isn't in a folder of models that we can read"
        yield Finding("warning", f"Its counts are estimates{why if model.mlx else ''}.", how_to_count_exactly(model))
    check = report.count_check
    if check and check.label == "exact" and abs(check.ours / check.ollama - 1) > COUNT_TOLERANCE:
        message = f"We count {check.ours:,} tokens where Ollama counts {check.ollama:,}."
        yield Finding("problem", message, "Name the right `tokenizer` in this model's settings, or remove a wrong one.")
    if report.verdict == "collapsed":
        yield Finding("problem", "It fell into repetition when probed.", "Give agents another model.")
    if report.verdict == "unreliable":
        fix = "See `versus-proxy probe` for the evidence; try fewer tools or another model."
        yield Finding("warning", "It got tool calls wrong when probed.", fix)


def _window_findings(report: ModelReport, model: Model) -> Iterator[Finding]:
    window = report.window or 0
    assumes = report.vscode_assumes or 0
    if report.window_source == "assumed" and not model.features.reports_window:
        fix = "Upgrade Ollama, or start the proxy with --context-length."
        yield Finding("note", f"This Ollama doesn't report its default window, so {window:,} is assumed.", fix)
    elif report.window_source == "assumed":
        fix = "Run `versus-proxy doctor --load MODEL`, or chat once through the proxy."
        yield Finding("note", "Ollama's default window isn't known yet.", fix)
    elif report.tools and window < min(SMALLEST_AGENT_WINDOW, report.trained_length or window):
        fix = "Start the proxy with --context-length 32k or more; `versus-proxy size MODEL` finds what fits."
        if report.window_source == "Modelfile":
            fix = "Set context_length in this model's settings."
        if report.window_source == "slot":
            fix = "Start the server with a larger --ctx-size. With --parallel, each slot gets its share of that."
        yield Finding("warning", f"A window of {window:,} tokens is small for an agent.", fix)
    if assumes > window and report.window_source != "assumed":
        message = f"Without the proxy, VS Code plans for {assumes:,} tokens and Ollama drops all beyond {window:,}."
        if model.mlx:
            message = f"Without the proxy, VS Code plans for {assumes:,} tokens and MLX runs until memory is gone."
        yield Finding("note", message, "Point it at the proxy: `versus-proxy setup vscode`.")


def reach_finding(error: ProxyError, address: str) -> Finding:
    """Explain the failure of a request that every Ollama answers, without quoting the answer."""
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
