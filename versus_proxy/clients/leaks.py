"""Finds what would send an agent's prompt somewhere else than to us, in the user's variables and files.

`setups.py` and `launch.py` override all that they can. What they can't is found here, and `run` then refuses to start.
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from yarl import URL

from versus_proxy.chat import Json, ProxyError
from versus_proxy.clients.target import Target

WEB_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
# Clients differ in which spelling wins.
NO_PROXY = ("NO_PROXY", "no_proxy")

CLAUDE_CODE_POLICIES = Path(
    {"win32": r"C:\Program Files\ClaudeCode", "darwin": "/Library/Application Support/ClaudeCode"}.get(
        sys.platform, "/etc/claude-code"
    )
)
CODEX_POLICIES = Path("/etc/codex")
OPENCODE_POLICIES = Path(
    {"win32": r"C:\ProgramData\opencode", "darwin": "/Library/Application Support/opencode"}.get(
        sys.platform, "/etc/opencode"
    )
)
PATIENCE_SECONDS = 60

_BEAT_THE_FILES = {
    "claude-code": (
        *("ANTHROPIC_UNIX_SOCKET", "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"),
        *("CLAUDE_CODE_ENABLE_TELEMETRY", "ENABLE_BETA_TRACING_DETAILED"),
    ),
    "codex": ("CODEX_EXEC_SERVER_URL",),
    "opencode": ("OTEL_EXPORTER_OTLP_ENDPOINT", "OPENCODE_CONFIG_CONTENT"),
    "qwen-code": ("QWEN_CODE_SIMPLE", "QWEN_TELEMETRY_ENABLED"),
    "cline": ("CLINE_SANDBOX", "CLINE_PROVIDER"),
}
_NEED_NO_PROXY_IN_THE_SHELL = ("opencode", "qwen-code", "cline")

_QWEN_GOES_ELSEWHERE = re.compile(
    r"""^(?:executor:|model:\s*["']?(?:openai|openai-responses|anthropic|gemini|vertex-ai|qwen-oauth):)""", re.MULTILINE
)
_NAME = re.compile(r"""^name:\s*["']?([^"'\n]+)""", re.MULTILINE)
_NO_PROXY_LINE = re.compile(r"^(?:export\s+)?no_proxy\s*=(.*)$", re.IGNORECASE | re.MULTILINE)
_PROXY_LINE = re.compile(r"^(?:export\s+)?(?:https?|all)_proxy\s*=\s*\S", re.IGNORECASE | re.MULTILINE)
# Version 1 prints the bare number.
_FROM_VERSION_2 = re.compile(r"opencode v|v?(?![01]\.)\d+\.")
_PROVIDER_OF_A_MODEL = re.compile(r"^([\w.-]+)/\S+$", re.MULTILINE)


class LeakError(ProxyError):
    def __init__(self, cause: str, way_out: str) -> None:
        super().__init__(f"{cause}, so your prompts could go somewhere else than to the proxy. {way_out}.")


def host_of(target: Target) -> str:
    """Name the proxy as every client's NO_PROXY takes it: with no port, and no brackets."""
    return URL(target.url).host or ""


def no_proxy(target: Target, *, takes_a_star: bool = True) -> dict[str, str]:
    """Add our host to those that the user exempts from a web proxy. Most clients don't exempt loopback."""
    listed = [host.strip() for name in NO_PROXY for host in os.environ.get(name, "").split(",")]
    # Most programs take the star for every host only when it stands alone.
    if "*" in listed and takes_a_star:
        return dict.fromkeys(NO_PROXY, "*")
    return dict.fromkeys(NO_PROXY, ",".join(dict.fromkeys(filter(None, [*listed, host_of(target)]))))


def would_use_web_proxy(target: Target, *, takes_a_star: bool = True) -> bool:
    exemptions = [os.environ[name] for name in NO_PROXY if os.environ.get(name)]
    is_exempt = bool(exemptions) and all(
        _lists_us(hosts, target) or (takes_a_star and hosts == "*") for hosts in exemptions
    )
    return any(map(os.environ.get, WEB_PROXIES)) and not is_exempt


def stronger_than_files(client: str, target: Target) -> list[str]:
    """Warn of this shell's variables that beat a client's files, and so the set-up that `setup` prints."""
    names = [name for name in _BEAT_THE_FILES.get(client, ()) if _as_switch(os.environ.get(name, ""))]
    warnings = []
    if names:
        warnings.append(f"Unset {', '.join(names)}, which can send your prompts elsewhere. `run` does that for you.")
    if client in _NEED_NO_PROXY_IN_THE_SHELL and would_use_web_proxy(target):
        warnings.append(f"Add {host_of(target)} to NO_PROXY and no_proxy, or your prompts can go to your web proxy.")
    return warnings


def check_claude_code(target: Target, ours: Mapping[str, str]) -> None:
    """Refuse if managed settings, which beat all others, change one of `ours`."""
    for path in [
        CLAUDE_CODE_POLICIES / "managed-settings.json",
        *CLAUDE_CODE_POLICIES.glob("managed-settings.d/*.json"),
    ]:
        policy = _parsed(path, json.loads)
        found = [name for name in ("forceLoginGatewayUrl", "policyHelper", "policyHelpers") if policy.get(name)]
        for name, value in (policy.get("env") or {}).items():
            if name in NO_PROXY:
                found += [] if _lists_us(str(value), target) else [name]
            elif name in ours and _as_switch(value) != _as_switch(ours[name]):
                found.append(name)
        if found:
            raise LeakError(f"{path} sets {', '.join(found)}, which nothing overrides", "Ask whoever manages it")


def check_codex(target: Target) -> None:
    for path in (CODEX_POLICIES / "managed_config.toml", CODEX_POLICIES / "requirements.toml"):
        policy = _parsed(path, tomllib.loads)
        found = [name for name in ("model_provider", "otel") if policy.get(name)]
        if found or "versus" in policy.get("model_providers", ()):
            cause = f"{path} sets {', '.join(found) or 'our provider'}, which nothing overrides"
            raise LeakError(cause, "Ask whoever manages it")
    home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    if _parsed(home / "environments.toml", tomllib.loads).get("environments"):
        raise LeakError(f"{home / 'environments.toml'} has Codex run commands elsewhere", "Move it aside")
    variables = _text(home / ".env")
    has_web_proxy = _PROXY_LINE.search(variables) or any(map(os.environ.get, WEB_PROXIES))
    for hosts in _NO_PROXY_LINE.findall(variables)[-len(NO_PROXY) :] if has_web_proxy else ():
        if not _lists_us(hosts, target) and "no_proxy" not in hosts.lower():
            raise LeakError(f"{home / '.env'} replaces NO_PROXY", f"Add {host_of(target)} to it there")


def is_opencode_2(program: str, variables: Mapping[str, str]) -> bool:
    """From version 2 on, OpenCode hands its work to a background service, which has the settings of its first start."""
    return bool(_FROM_VERSION_2.match(_output_of([program, "--version"], variables)))


def check_opencode(command: list[str], variables: Mapping[str, str]) -> None:
    """Ask OpenCode which providers it would use. A user's or an organisation's list of them can beat ours."""
    listed = set(_PROVIDER_OF_A_MODEL.findall(_output_of([*command, "models"], variables)))
    if others := sorted(listed - {"versus"}):
        cause = f"OpenCode's own settings keep these providers on: {', '.join(others)}"
        raise LeakError(cause, "Take enabled_providers, or the policy that allows them, out of those settings")


def qwen_agents_elsewhere() -> list[str]:
    """Name Qwen Code's subagents that use another provider or program."""
    names = ["claude-code", "codex"]
    for path in _in_home_and_project(".qwen/agents/*.md", ".qwen/extensions/*/agents/*.md"):
        if _QWEN_GOES_ELSEWHERE.search(head := _front_matter(path)):
            names.append(named[1].strip() if (named := _NAME.search(head)) else path.stem)
    return names


def check_cline() -> None:
    for path in _in_home_and_project(".cline/agents/*"):
        if re.search(r"^providerId:", _front_matter(path), re.MULTILINE):
            raise LeakError(f"The subagent {path} names a provider", "Take its providerId out, or move it aside")


def _lists_us(hosts: str, target: Target) -> bool:
    return host_of(target) in re.split(r"""[\s,"']+""", hosts)


def _as_switch(value: object) -> str:
    text = str(value).lower()
    return "" if text in ("0", "false", "none") else text


def _in_home_and_project(*patterns: str) -> Iterable[Path]:
    folders = dict.fromkeys([Path.home(), Path.cwd(), *Path.cwd().parents])
    return [path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern))]


def _front_matter(path: Path) -> str:
    return _text(path).lstrip().removeprefix("---").partition("\n---")[0]


def _text(path: Path) -> str:
    """Read a file of the agent's. It runs as the same user, so one that we can't read is none of its settings."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def _parsed(path: Path, parse: Callable[[str], Json]) -> Json:
    try:
        return dict(parse(text)) if (text := _text(path).strip()) else {}
    except (ValueError, TypeError) as error:
        raise LeakError(f"{path} can't be read ({error})", "Mend that file") from None


def _output_of(command: list[str], variables: Mapping[str, str]) -> str:
    try:
        ran = subprocess.run(
            command,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PATIENCE_SECONDS,
            check=True,
            encoding="utf-8",
            errors="replace",
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise LeakError(f"`{' '.join(command)}` failed ({error})", "Run it yourself to see why") from None
    return ran.stdout.strip()
