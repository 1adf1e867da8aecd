"""Each client's configuration for one model behind the proxy."""

from collections.abc import Callable
from dataclasses import replace

from versus_proxy.chat import Json
from versus_proxy.clients.codex import codex
from versus_proxy.clients.target import Setup, Target, as_json
from versus_proxy.clients.vscode import vscode
from versus_proxy.clients.windows import explain_choice, window_warnings

# Loading a model and reading a long prompt can be silent for longer than a client waits by default.
PATIENCE_MS = 30 * 60 * 1000


def setup_for(client: str, target: Target) -> Setup:
    """Make a client's files, with a note on which window it is told and why."""
    own = CLIENTS[client](target)
    window = f"{target.model} runs with a window of {target.budget.window:,} tokens."
    warnings = [*window_warnings(client, target), *own.warnings]
    if client != "aider" and "tools" not in target.capabilities:
        warnings.append(f"{target.model} can't call tools, so it can't work as an agent. Name another with --model.")
    return replace(
        own, notes=[window, explain_choice(client, target), *own.notes, *own.side_request_notes], warnings=warnings
    )


def opencode(target: Target) -> Setup:
    model = {"name": target.model, "limit": {"context": target.told_window, "output": target.reply_limit}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "Ollama through versus-proxy",
        "options": {"baseURL": f"{target.url}/v1", "apiKey": target.key},
        "models": {target.model: model},
    }
    config: Json = {"model": f"versus/{target.model}", "provider": {"versus": provider}}
    config |= {"agent": {"title": {"disable": True}}}
    return Setup({"opencode.json": as_json(config)}, turned_off="titles")


def claude_code_variables(target: Target) -> dict[str, str]:
    tiers = [f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("HAIKU", "SONNET", "OPUS", "FABLE")]
    return {
        "ANTHROPIC_BASE_URL": target.url,
        "ANTHROPIC_AUTH_TOKEN": target.key,
        # Empty, so that a key for Anthropic's own service is not sent here.
        "ANTHROPIC_API_KEY": "",
        **dict.fromkeys(["ANTHROPIC_MODEL", *tiers, "CLAUDE_CODE_SUBAGENT_MODEL"], target.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(target.told_window),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(target.reply_limit),
        # Both put text that changes with each request into the prompt.
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
        "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
        "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
        "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
        "CLAUDE_CODE_ENABLE_AWAY_SUMMARY": "0",
        "CLAUDE_CODE_DISABLE_AGENT_PROGRESS_SUMMARIES": "1",
    }


def claude_code(target: Target) -> Setup:
    # Auto mode has the model check each command in a prompt of 31,000 tokens, and objects to any address but its own.
    config = {"env": claude_code_variables(target), "permissions": {"disableAutoMode": "disable"}}
    turned_off = "titles, suggestions, recaps and auto mode"
    return Setup({".claude/settings.local.json": as_json(config)}, turned_off=turned_off)


def qwen_code(target: Target) -> Setup:
    generation = {"contextWindowSize": target.told_window, "timeout": PATIENCE_MS, "streamIdleTimeoutMs": PATIENCE_MS}
    model = {
        "id": target.model,
        "baseUrl": f"{target.url}/v1",
        "envKey": "OLLAMA_PROXY_KEY",
        "generationConfig": generation,
    }
    config = {
        "env": {"OLLAMA_PROXY_KEY": target.key},
        "modelProviders": {"openai": [model]},
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": target.model},
        "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
        "ui": {"enableFollowupSuggestions": False},
        "tools": {"approvalMode": "default"},
    }
    return Setup({"~/.qwen/settings.json": as_json(config)}, turned_off="automatic memory, suggestions and auto mode")


def cline(target: Target) -> Setup:
    settings: Json = {
        "provider": "ollama",
        "model": target.model,
        "baseUrl": target.url,
        "contextWindow": target.told_window,
        "timeout": PATIENCE_MS,
    }
    if target.api_key:
        settings["apiKey"] = target.key
    # Cline requires a time of change, and any will do.
    provider = {"settings": settings, "updatedAt": "2026-01-01T00:00:00Z", "tokenSource": "manual"}
    config = {"version": 1, "lastUsedProvider": "ollama", "providers": {"ollama": provider}}
    in_editor = (
        f"In Cline's editor extension, choose the provider Ollama, with the base URL {target.url}, "
        f"a context window of {target.told_window} and a request timeout of {PATIENCE_MS} ms."
    )
    return Setup({"~/.cline/data/settings/providers.json": as_json(config)}, [in_editor])


def continue_(target: Target) -> Setup:
    config = f"""\
name: Ollama through versus-proxy
version: 1.0.0
schema: v1
models:
  - name: {as_json(target.model)}
    provider: ollama
    model: {as_json(target.model)}
    apiBase: {as_json(target.url)}
    defaultCompletionOptions:
      contextLength: {target.told_window}
      maxTokens: {target.reply_limit}\
"""
    if target.api_key:
        config += f"\n    apiKey: {as_json(target.key)}"
    return Setup({"~/.continue/config.yaml": config})


def aider_variables(target: Target) -> dict[str, str]:
    variables = {"OLLAMA_API_BASE": target.url}
    if target.api_key:
        variables["OLLAMA_API_KEY"] = target.key
    return variables


def aider(target: Target) -> Setup:
    config = [f"model: {as_json(f'ollama_chat/{target.model}')}", "set-env:"]
    config += [f"  - {as_json(f'{name}={value}')}" for name, value in aider_variables(target).items()]
    # An entry under the model's own name would replace Aider's defaults for it. This name adds to them.
    model_settings = f"- name: aider/extra_params\n  extra_params:\n    num_ctx: {target.told_window}"
    files = {".aider.conf.yml": "\n".join(config), ".aider.model.settings.yml": model_settings}
    notes = ["A fixed num_ctx stops Aider from reloading the model on every turn."]
    if target.on_overflow == "refuse":
        notes.append("A request that doesn't fit is refused rather than trimmed: /drop a file, or /clear the chat.")
    return Setup(files, notes)


CLIENTS: dict[str, Callable[[Target], Setup]] = {
    "vscode": vscode,
    "opencode": opencode,
    "codex": codex,
    "claude-code": claude_code,
    "qwen-code": qwen_code,
    "cline": cline,
    "continue": continue_,
    "aider": aider,
}
