"""Asks a running proxy for its windows and warnings, since it alone knows the flags that it was started with."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

from yarl import URL

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.clients.target import Target, profile_url
from versus_proxy.diagnose.bypass import BYPASSED
from versus_proxy.diagnose.findings import Finding
from versus_proxy.guard.budget import Budget, budget_for
from versus_proxy.guards import LiveGuard
from versus_proxy.settings import Settings
from versus_proxy.settings.schema import MONITOR_PROFILE
from versus_proxy.settings.values import parse_upstream
from versus_proxy.upstream.catalog import Catalog
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.model import Model

RUN_NOTE = "run-on-port-"


def usual_url(settings: Settings) -> str:
    """Give the address at which this machine reaches a proxy with these settings."""
    return parse_upstream(str(URL.build(scheme="http", host=settings.host, port=settings.port)))


@contextmanager
def noted_for_doctor(url: str, settings: Settings) -> Iterator[None]:
    """Leave the port of a proxy that `run` started in the state folder, for as long as it runs."""
    note = settings.state_dir / f"{RUN_NOTE}{URL(url).port}"
    note.touch()
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def proxy_urls(settings: Settings) -> list[str]:
    """List where a proxy may run: at the usual address, and for each `run`."""
    ports = [note.name.removeprefix(RUN_NOTE) for note in sorted(settings.state_dir.glob(f"{RUN_NOTE}*"))]
    return [usual_url(settings), *(f"http://127.0.0.1:{port}" for port in ports if port.isdecimal())]


@asynccontextmanager
async def running_proxy(url: str, settings: Settings) -> AsyncIterator[Client | None]:
    """Connect to the proxy at `url`. Yield None if none runs there, or it can't reach its server."""
    key = {"Authorization": f"Bearer {settings.api_key.get_secret_value()}"} if settings.api_key else {}
    async with Client.connect(url) as proxy:
        try:
            guards = (await proxy.call("/versus/health")).get("ollama") == "reachable"
        except ProxyError:
            guards = False
        yield proxy.on_behalf(key) if guards else None


async def callers_since(start: float, url: str, settings: Settings) -> set[str] | None:
    """Name the clients whose chats the proxy has seen since `start`. None if it can't be asked."""
    async with running_proxy(url, settings) as proxy:
        with suppress(ProxyError):
            status = await proxy.call("/versus/status") if proxy else None
            if status:
                return {chat["client"] for chat in [*status["requests"], *status["running"]] if chat["time"] >= start}
    return None


async def served_budgets(url: str, settings: Settings) -> dict[str, Budget]:
    """Ask the proxy for each model's real budget, loading none. Empty if no proxy runs there."""
    async with running_proxy(url, settings) as proxy:
        listed = (await proxy.call(f"/p/{MONITOR_PROFILE}/v1/models")).get("data") if proxy else None
    return {m["id"]: Budget(m["context_length"], m["max_output_tokens"]) for m in listed or () if "context_length" in m}


async def target_from_proxy(url: str, settings: Settings, name: str | None, profile: str | None) -> Target | None:
    """Ask the proxy for the numbers that a client needs. None if no proxy runs there."""
    async with running_proxy(profile_url(url, profile), settings) as proxy:
        if not proxy:
            return None
        name = name or (await _newest_for_agents(proxy, Catalog())).name
        counted = await proxy.call("/versus/count", {"model": name, "messages": [{"role": "user", "content": "."}]})
        shown = await proxy.call("/api/show", {"model": name})
    return Target(
        url,
        name,
        Budget(counted["window"], counted["reserve"]),
        profile,
        client_window=counted["client_window"],
        on_overflow=counted["on_overflow"],
        steady_vscode=counted["steady_vscode"],
        capabilities=tuple(shown.get("capabilities") or ()),
    )


async def target_from_settings(guard: LiveGuard, url: str, name: str | None, profile: str | None) -> Target:
    policy = guard.settings.for_profile(profile)
    guard = guard.with_settings(**dict(policy))
    upstream = guard.upstream
    model = await (guard.local_model(name) if name else _newest_for_agents(upstream.client, upstream.catalog))
    window = guard.expected_window(model)
    if window.source == "assumed":
        window = await upstream.window(model, Chat({"model": model.name}), window)
    return Target(
        url,
        name or model.name,
        budget_for(window, model, {}, policy),
        profile,
        client_window=policy.client_window,
        on_overflow=policy.on_overflow,
        steady_vscode=policy.steady_vscode,
        capabilities=tuple(model.capabilities),
    )


async def _newest_for_agents(ollama: Client, catalog: Catalog) -> Model:
    for tag in await catalog.tags(ollama):
        model = await catalog.describe_listed(ollama, tag)
        if model.guardable and "tools" in model.capabilities:
            return model
    raise ProxyError("Ollama has no local model that can call tools; pull one, or name one with --model")


@dataclass(frozen=True, slots=True)
class ProxyReport:
    url: str
    steady_vscode: bool
    findings: list[Finding]
    # The real ones, by model.
    budgets: dict[str, Budget] = field(default_factory=dict)


async def ask_proxy(url: str, settings: Settings, *, for_budgets: bool) -> ProxyReport | None:
    """Ask the proxy for its warnings. None if no proxy runs there."""
    async with running_proxy(url, settings) as proxy:
        if not proxy:
            return await _without_ollama(url, settings)
        try:
            status = await proxy.call("/versus/status")
            budgets = await served_budgets(url, settings) if for_budgets else {}
        except ProxyError as error:
            message = f"The proxy at {url} can't be asked for its windows and warnings: {error.message}"
            return ProxyReport(
                url, settings.steady_vscode, [Finding("warning", message, "Give doctor the same api_key.")]
            )
    return ProxyReport(url, status["steady_vscode"], _findings_in(status), budgets)


async def _without_ollama(url: str, settings: Settings) -> ProxyReport | None:
    """Report a proxy that is up and has no Ollama behind it. None if there is no such proxy."""
    try:
        async with Client.connect(url) as proxy:
            health = await proxy.call("/versus/health")
    except ProxyError:
        return None
    if health.get("proxy") != "up":
        return None
    message = f"The proxy at {url} is running, but can't use its Ollama, so every chat fails."
    fix = f"See {url}/versus/ for the cause, and check the --upstream that it was started with."
    return ProxyReport(url, settings.steady_vscode, [Finding("warning", message, fix)])


def _findings_in(status: Json) -> list[Finding]:
    findings = []
    for name in status["bypassed"]:
        findings.append(Finding(BYPASSED.level, f"{name}: {BYPASSED.message}", BYPASSED.fix))
    for conversation in status["conversations"]:
        subject = f"{conversation['client']}, conversation {conversation['id']}"
        findings += [Finding("warning", f"{subject}: {flag['message']}", flag["fix"]) for flag in conversation["flags"]]
    return findings
