"""How each terminal agent takes its set-up for one run, with none of the user's files changed."""

import json
import os
import sys
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from pathlib import Path

from versus_proxy.chat import Json, ProxyError
from versus_proxy.clients import leaks, setups
from versus_proxy.clients.codex import codex
from versus_proxy.clients.target import Setup, Target, as_json

CLINE_SETTINGS_VARIABLE = "CLINE_GLOBAL_SETTINGS_PATH"
QWEN_SETTINGS_VARIABLE = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
QWEN_PROVIDERS = ("anthropic", "gemini", "vertex-ai", "openai-responses")
QWEN_SYSTEM_SETTINGS = {
    "win32": r"C:\ProgramData\qwen-code\settings.json",
    "darwin": "/Library/Application Support/QwenCode/settings.json",
    "linux": "/etc/qwen-code/settings.json",
}


@dataclass(frozen=True, slots=True)
class Overrides:
    # These go before the user's own arguments.
    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Launch:
    target: Target
    # The agent's executable.
    program: str
    # A private folder that lasts for the run.
    folder: Path
    # The user's own, for the agent.
    arguments: Sequence[str] = ()

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text, encoding="utf-8")
        return str(self.folder / name)


@dataclass(frozen=True, slots=True)
class Agent:
    program: str
    # Raises a `LeakError` if the user's set-up can't be overridden.
    overrides: Callable[[Launch], Overrides]
    # The arguments with which it resumes its last conversation.
    resume: tuple[str, ...] = ()
    # The option with which it would drop our set-up.
    refused_option: str | None = None


def _claude_code(launch: Launch) -> Overrides:
    # In a settings file of the user's own, an empty socket would have Claude Code ask for a login.
    only_here = {"ANTHROPIC_UNIX_SOCKET": "", "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": ""}
    leaks.check_claude_code(launch.target, setups.claude_code_route(launch.target) | only_here)
    settings = json.loads(_only_file(setups.claude_code(launch.target)))
    settings["env"] |= only_here
    # Variables alone would lose to an `env` section in the user's settings.
    return Overrides(["--settings", launch.write("settings.json", as_json(settings))], settings["env"])


def _codex(launch: Launch) -> Overrides:
    target = launch.target
    leaks.check_codex(target)
    text, catalog, *_ = codex(target).files.values()
    config = tomllib.loads(text) | {"model_catalog_json": launch.write("models.json", catalog)}
    arguments = [f"--config={key}={as_json(value)}" for key, value in _dotted(config).items()]
    key = {"VERSUS_API_KEY": target.api_key} if target.api_key else {}
    return Overrides(arguments, key | {"CODEX_EXEC_SERVER_URL": ""} | leaks.no_proxy(target, takes_a_star=False))


def _opencode(launch: Launch) -> Overrides:
    variables = {"OPENCODE_CONFIG_CONTENT": _only_file(setups.opencode(launch.target))}
    variables |= dict.fromkeys(("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"), "")
    arguments = ["--standalone"] if leaks.is_opencode_2(launch.program, variables) else []
    if arguments or leaks.OPENCODE_POLICIES.exists():
        leaks.check_opencode([launch.program, *arguments], variables)
    return Overrides(arguments, variables)


def _qwen_code(launch: Launch) -> Overrides:
    # Only system settings beat the user's, and Qwen Code reads one file of them.
    existing = os.environ.get(QWEN_SETTINGS_VARIABLE) or QWEN_SYSTEM_SETTINGS.get(sys.platform)
    if existing and Path(existing).exists():
        raise ProxyError(f"`run` would hide Qwen Code's system settings in {existing}; use `versus-proxy setup`")
    settings = setups.qwen_code_settings(launch.target)
    # These hide the user's other providers. In the user's own file they would erase them.
    settings["modelProviders"] |= {provider: [] for provider in QWEN_PROVIDERS}
    settings["providerProtocol"] = settings["agents"]["modelGrades"] = None
    path = launch.write("settings.json", as_json(settings))
    # An empty variable would be filled from a .env file.
    switches = dict.fromkeys(("QWEN_CODE_SIMPLE", "QWEN_TELEMETRY_ENABLED", "ENABLE_WEB_SEARCH"), "0")
    return Overrides(variables={QWEN_SETTINGS_VARIABLE: path, "OLLAMA_PROXY_KEY": launch.target.key} | switches)


def _cline(launch: Launch) -> Overrides:
    leaks.check_cline()
    providers, *_ = setups.cline(launch.target).files.values()
    path = launch.write("providers.json", providers)
    variables = {"CLINE_PROVIDER_SETTINGS_PATH": path, "CLINE_PROVIDER": "ollama", "CLINE_MODEL": launch.target.model}
    # Cline's background process has the settings of an earlier run. In a terminal, Cline does without it only if it
    # can neither find one nor start one, and no file can be made below another file.
    variables |= {"CLINE_SESSION_BACKEND_MODE": "local", "CLINE_HUB_DISCOVERY_PATH": f"{path}/none"}
    if launch.target.is_lean:
        variables |= _lean_cline(launch)
    return Overrides(variables=variables | {"CLINE_SANDBOX": "0"})


def _lean_cline(launch: Launch) -> dict[str, str]:
    """Cline reads one file of general settings, so it gets a copy of the user's with more tools turned off."""
    options = dict(pairwise(part for word in launch.arguments for part in word.split("=", 1)))
    home = options.get("--config") or os.environ.get("CLINE_DIR") or Path.home() / ".cline"
    data = Path(os.environ.get("CLINE_DATA_DIR") or Path(home, "data"))
    own = Path(os.environ.get(CLINE_SETTINGS_VARIABLE) or data / "settings/global-settings.json")
    try:
        settings = json.loads(own.read_bytes()) if own.exists() else {}
        settings["disabledTools"] = [*(settings.get("disabledTools") or ()), *setups.CLINE_EXTRAS]
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise ProxyError(f"{own} can't be read ({error}). Mend that file, or add --full.") from None
    return {CLINE_SETTINGS_VARIABLE: launch.write("global-settings.json", as_json(settings))}


def _continue(launch: Launch) -> Overrides:
    return Overrides(["--config", launch.write("config.yaml", _only_file(setups.continue_(launch.target)))])


def _aider(launch: Launch) -> Overrides:
    target = launch.target
    path = launch.write("models.yml", setups.aider(target).files[".aider.model.settings.yml"])
    arguments = ["--model-settings-file", path]
    for use in setups.AIDER_MODELS:
        arguments += [f"--{use}", f"ollama_chat/{target.model}"]
    # As flags, these beat the user's files. The key stays off the command line.
    for name, value in setups.aider_route(target).items():
        arguments += ["--set-env", f"{name}={value}"]
    return Overrides(arguments, setups.aider_variables(target))


AGENTS = {
    "claude-code": Agent("claude", _claude_code, ("--continue",), refused_option="--settings"),
    "codex": Agent("codex", _codex, ("resume", "--last")),
    "opencode": Agent("opencode", _opencode, ("--continue",)),
    "qwen-code": Agent("qwen", _qwen_code, ("--continue",), refused_option="--bare"),
    "cline": Agent("cline", _cline, refused_option="--data-dir"),
    "continue": Agent("cn", _continue, ("--resume",), refused_option="--config"),
    "aider": Agent("aider", _aider, ("--restore-chat-history",), refused_option="--model-settings-file"),
}


def command_for(client: str, launch: Launch, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Make the command that starts an agent with the user's `arguments`, and the variables to set for it."""
    agent = AGENTS[client]
    options = [word.partition("=")[0] for word in takewhile(lambda word: word != "--", arguments)]
    if agent.refused_option in options:
        raise leaks.LeakError(f"{agent.refused_option} would replace our set-up", "Leave it out")
    overrides = agent.overrides(replace(launch, arguments=arguments))
    return [launch.program, *overrides.arguments, *arguments], leaks.no_proxy(launch.target) | overrides.variables


def agent_named(name: str) -> str:
    """Return an agent's `setup` name. It may also be given by its program's name."""
    for client, agent in AGENTS.items():
        if name.lower() in (client, agent.program):
            return client
    known = ", ".join(AGENTS)
    raise ProxyError(f"`run` starts {known}, and not {name!r}. For an editor, see `versus-proxy setup`.")


def _only_file(setup: Setup) -> str:
    (text,) = setup.files.values()
    return text


def _dotted(table: Json, prefix: str = "") -> Json:
    """Flatten nested tables into one, with keys such as `a.b.c`."""
    flat: Json = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _dotted(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
