"""What a running proxy knows and `doctor` alone can't."""

from dataclasses import dataclass, field

from versus_proxy.chat import Json, ProxyError
from versus_proxy.diagnose.bypass import BYPASSED
from versus_proxy.diagnose.findings import Finding
from versus_proxy.diagnose.target import running_proxy, served_budgets
from versus_proxy.guard.window import Budget
from versus_proxy.settings import Settings
from versus_proxy.upstream.client import Client


@dataclass(frozen=True, slots=True)
class ProxyReport:
    steady_vscode: bool
    findings: list[Finding]
    # The real ones, by model.
    budgets: dict[str, Budget] = field(default_factory=dict)


async def ask_proxy(url: str, settings: Settings, *, for_budgets: bool) -> ProxyReport | None:
    """None if no proxy runs there."""
    async with running_proxy(url, settings) as proxy:
        if not proxy:
            return await _without_ollama(url, settings)
        try:
            status = await proxy.call("/versus/status")
            budgets = await served_budgets(url, settings) if for_budgets else {}
        except ProxyError as error:
            message = f"The proxy at {url} can't be asked for its windows and warnings: {error.message}"
            return ProxyReport(settings.steady_vscode, [Finding("warning", message, "Give doctor the same api_key.")])
    return ProxyReport(status["steady_vscode"], _findings_in(status), budgets)


async def _without_ollama(url: str, settings: Settings) -> ProxyReport | None:
    """For a proxy that is up and has no Ollama behind it. None if there is no such proxy."""
    try:
        async with Client.connect(url) as proxy:
            health = await proxy.call("/versus/health")
    except ProxyError:
        return None
    if health.get("proxy") != "up":
        return None
    message = f"The proxy at {url} is running, but can't use its Ollama, so every chat fails."
    fix = f"See {url}/versus/ for the cause, and check the --upstream that it was started with."
    return ProxyReport(settings.steady_vscode, [Finding("warning", message, fix)])


def _findings_in(status: Json) -> list[Finding]:
    findings = []
    for name in status["bypassed"]:
        findings.append(Finding(BYPASSED.level, f"{name}: {BYPASSED.message}", BYPASSED.fix))
    for conversation in status["conversations"]:
        subject = f"{conversation['client']}, conversation {conversation['id']}"
        findings += [Finding("warning", f"{subject}: {flag['message']}", flag["fix"]) for flag in conversation["flags"]]
    return findings
