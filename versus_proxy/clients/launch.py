"""How each terminal agent takes its set-up for one run, with none of the user's files changed."""

import os
import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from versus_proxy.chat import Json, ProxyError
from versus_proxy.clients import setups
from versus_proxy.clients.codex import codex
from versus_proxy.clients.target import Setup, Target, as_json

QWEN_SETTINGS_VARIABLE = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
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
class Agent:
    program: str
    # Is given a private folder that lasts for the run.
    overrides: Callable[[Target, Path], Overrides]
    # The arguments with which it resumes its last conversation.
    resume: tuple[str, ...] = ()


def _claude_code(target: Target, folder: Path) -> Overrides:
    # Variables alone would lose to an `env` section in the user's settings.
    path = _write(folder / "settings.json", _only_file(setups.claude_code(target)))
    return Overrides(["--settings", path], setups.claude_code_variables(target))


def _codex(target: Target, folder: Path) -> Overrides:
    text, catalog = codex(target).files.values()
    config = tomllib.loads(text) | {"model_catalog_json": _write(folder / "models.json", catalog)}
    arguments = [f"--config={key}={as_json(value)}" for key, value in _dotted(config).items()]
    return Overrides(arguments, {"VERSUS_API_KEY": target.api_key} if target.api_key else {})


def _opencode(target: Target, folder: Path) -> Overrides:
    return Overrides(variables={"OPENCODE_CONFIG_CONTENT": _only_file(setups.opencode(target))})


def _qwen_code(target: Target, folder: Path) -> Overrides:
    # Only system settings beat the user's, and Qwen Code reads one file of them.
    existing = os.environ.get(QWEN_SETTINGS_VARIABLE) or QWEN_SYSTEM_SETTINGS.get(sys.platform)
    if existing and Path(existing).exists():
        raise ProxyError(f"`run` would hide Qwen Code's system settings in {existing}; use `versus-proxy setup`")
    path = _write(folder / "settings.json", _only_file(setups.qwen_code(target)))
    return Overrides(variables={QWEN_SETTINGS_VARIABLE: path, "OLLAMA_PROXY_KEY": target.key})


def _cline(target: Target, folder: Path) -> Overrides:
    path = _write(folder / "providers.json", _only_file(setups.cline(target)))
    # Cline's shared background process would keep the settings of an earlier run.
    return Overrides(variables={"CLINE_PROVIDER_SETTINGS_PATH": path, "CLINE_SESSION_BACKEND_MODE": "local"})


def _continue(target: Target, folder: Path) -> Overrides:
    return Overrides(["--config", _write(folder / "config.yaml", _only_file(setups.continue_(target)))])


def _aider(target: Target, folder: Path) -> Overrides:
    path = _write(folder / "models.yml", setups.aider(target).files[".aider.model.settings.yml"])
    arguments = ["--model", f"ollama_chat/{target.model}", "--model-settings-file", path]
    # As a flag, the address beats one in the user's files. The key stays off the command line.
    return Overrides([*arguments, "--set-env", f"OLLAMA_API_BASE={target.url}"], setups.aider_variables(target))


AGENTS = {
    "claude-code": Agent("claude", _claude_code, ("--continue",)),
    "codex": Agent("codex", _codex, ("resume", "--last")),
    "opencode": Agent("opencode", _opencode, ("--continue",)),
    "qwen-code": Agent("qwen", _qwen_code, ("--continue",)),
    "cline": Agent("cline", _cline),
    "continue": Agent("cn", _continue, ("--resume",)),
    "aider": Agent("aider", _aider, ("--restore-chat-history",)),
}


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


def _write(path: Path, text: str) -> str:
    path.write_text(text, encoding="utf-8")
    return str(path)


def _dotted(table: Json, prefix: str = "") -> Json:
    """Flatten nested tables into one, with keys such as `a.b.c`."""
    flat: Json = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _dotted(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
