"""What a running proxy knows and `doctor` alone can't."""

from dataclasses import dataclass, field

from versus_proxy.chat import ProxyError
from versus_proxy.diagnose.bypass import BYPASSED
from versus_proxy.diagnose.findings import Finding
from versus_proxy.diagnose.target import running_proxy
from versus_proxy.settings import Settings


@dataclass(frozen=True, slots=True)
class ProxyReport:
    steady_vscode: bool
    findings: list[Finding] = field(default_factory=list)


async def ask_proxy(url: str, settings: Settings) -> ProxyReport | None:
    """None if no proxy runs there."""
    async with running_proxy(url, settings) as proxy:
        if not proxy:
            return None
        try:
            status = await proxy.call("/versus/status")
        except ProxyError as error:
            message = f"The proxy at {url} can't be asked whether chats go past it: {error.message}"
            return ProxyReport(settings.steady_vscode, [Finding("warning", message, "Give doctor the same api_key.")])

    findings = []
    for name in status.get("bypassed", ()):
        findings.append(Finding(BYPASSED.level, f"{name}: {BYPASSED.message}", BYPASSED.fix))
    for conversation in status.get("conversations", ()):
        subject = f"{conversation['client']}, conversation {conversation['id']}"
        findings += [Finding("warning", f"{subject}: {flag['message']}", flag["fix"]) for flag in conversation["flags"]]
    return ProxyReport(status.get("steady_vscode", settings.steady_vscode), findings)
