"""Each client's configuration for one model behind the proxy."""

from collections.abc import Callable
from dataclasses import replace

from versus_proxy.chat import Json
from versus_proxy.clients.codex import codex
from versus_proxy.clients.leaks import host_of, no_proxy, qwen_agents_elsewhere
from versus_proxy.clients.target import Setup, Target, as_json
from versus_proxy.clients.vscode import vscode
from versus_proxy.clients.windows import explain_choice, window_warnings

# Loading a model and reading a long prompt can be silent for longer than a client waits by default.
PATIENCE_MS = 30 * 60 * 1000
AIDER_MODELS = ("model", "weak-model", "editor-model")
# Each may have a model of its own in the user's settings.
OPENCODE_AGENTS = ("build", "plan", "general", "explore", "compaction", "summary")
CLAUDE_CODE_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
QWEN_SIDE_MODELS = (
    *(f"{use}Model" for use in ("fast", "vision", "compaction", "advisor", "image", "voice")),
    "modelFallbacks",
)
CLAUDE_CODE_EXTRAS = ("ScheduleWakeup", "ReportFindings", "ListAgents", "Agent(claude-code-guide)")
# The first is of version 1, and the others of version 2.
OPENCODE_EXTRAS = ("todowrite", "opencode_models", "opencode_session_*", "opencode_worktree_*")
# Qwen Code lists its other tools in a line each, and loads one when the model asks for it.
QWEN_EAGER_TOOLS = (
    *("read_file", "write_file", "edit", "run_shell_command", "glob", "grep_search"),
    *("skill", "agent", "ask_user_question"),
)
CLINE_TEAM_TOOLS = (
    *("spawn_teammate", "shutdown_teammate", "status", "task", "run_task", "cancel_run", "list_runs", "await_runs"),
    *("send_message", "broadcast", "read_mailbox", "mission_log", "cleanup", "create_outcome", "list_outcomes"),
    *("attach_outcome_fragment", "review_outcome_fragment", "finalize_outcome"),
)
CLINE_EXTRAS = ("ux_verifier", *(f"team_{name}" for name in CLINE_TEAM_TOOLS))


def setup_for(client: str, target: Target) -> Setup:
    """Make a client's files, with a note on which window it is told and why."""
    own = CLIENTS[client](target)
    window = f"{target.model} runs with a window of {target.budget.window:,} tokens."
    warnings = [*window_warnings(client, target), *own.warnings]
    if client != "aider" and "tools" not in target.capabilities:
        warnings.append(f"{target.model} can't call tools, so it can't work as an agent. Name another with --model.")
    return replace(
        own, notes=[window, explain_choice(client, target), *own.notes, *own.notes_on_changes], warnings=warnings
    )


def opencode(target: Target) -> Setup:
    model = {
        "name": target.model,
        "limit": {"context": target.told_window, "output": target.reply_limit},
        "modalities": {"input": target.inputs, "output": ["text"]},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "Ollama through versus-proxy",
        "options": {"baseURL": f"{target.url}/v1", "apiKey": target.key},
        "models": {target.model: model},
    }
    ours = {"model": f"versus/{target.model}"}
    config: Json = ours | {"provider": {"versus": provider}, "enabled_providers": ["versus"]}
    config |= {"share": "disabled", "permission": {"websearch": "deny"}}
    config |= {"agent": {"title": {"disable": True}} | dict.fromkeys(OPENCODE_AGENTS, ours)}
    left_out = ""
    if target.is_lean:
        config["permission"] |= dict.fromkeys(OPENCODE_EXTRAS, "deny")
        left_out = "the to-do list, and version 2's tools for models, sessions and worktrees"
    closed = "other providers, sharing and web search"
    return Setup({"opencode.json": as_json(config)}, turned_off="titles", closed=closed, left_out=left_out)


def claude_code_route(target: Target) -> dict[str, str]:
    """Give the variables that decide where Claude Code's prompts go."""
    return {
        "ANTHROPIC_BASE_URL": target.url,
        **{f"CLAUDE_CODE_USE_{provider}": "" for provider in CLAUDE_CODE_PROVIDERS},
        **dict.fromkeys(("CLAUDE_CODE_ENABLE_TELEMETRY", "ENABLE_BETA_TRACING_DETAILED"), "0"),
        **dict.fromkeys(("OTEL_LOGS_EXPORTER", "OTEL_TRACES_EXPORTER"), "none"),
        **no_proxy(target),
    }


def claude_code_variables(target: Target) -> dict[str, str]:
    tiers = [f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("HAIKU", "SONNET", "OPUS", "FABLE")]
    return {
        **claude_code_route(target),
        "ANTHROPIC_AUTH_TOKEN": target.key,
        # Empty, so that a key for Anthropic's own service is not sent here.
        "ANTHROPIC_API_KEY": "",
        **dict.fromkeys(
            ["ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", *tiers, "CLAUDE_CODE_SUBAGENT_MODEL"], target.model
        ),
        # Also for a subagent whose file names another model.
        "CLAUDE_CODE_SUBAGENT_MODEL_FORCE": "1",
        # It offers to upload the conversation.
        "CLAUDE_CODE_DISABLE_FEEDBACK_SURVEY": "1",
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
    config: Json = {"env": claude_code_variables(target), "permissions": {"disableAutoMode": "disable"}}
    config["disableRemoteControl"] = True
    turned_off = "titles, suggestions, recaps and auto mode"
    left_out = ""
    if target.is_lean:
        config["permissions"]["deny"] = CLAUDE_CODE_EXTRAS
        config |= {"disableWorkflows": True, "disableBundledSkills": True}
        config |= {"includeGitInstructions": False, "autoMemoryEnabled": False}
        left_out = (
            "workflows, wake-ups, review reports, the list of agents, the guide agent, bundled skills, "
            "git instructions and auto memory"
        )
    return Setup(
        {".claude/settings.local.json": as_json(config)},
        turned_off=turned_off,
        closed="other providers, remote control and telemetry",
        left_out=left_out,
    )


def qwen_code(target: Target) -> Setup:
    turned_off = "automatic memory, suggestions and auto mode"
    closed = "side models, subagents of other providers, web search and telemetry"
    left_out = "bundled skills, schedules, artifacts and, until the model asks for one, the rarer tools"
    files = {"~/.qwen/settings.json": as_json(qwen_code_settings(target))}
    return Setup(files, turned_off=turned_off, closed=closed, left_out=left_out if target.is_lean else "")


def qwen_code_settings(target: Target) -> Json:
    generation: Json = {
        "contextWindowSize": target.told_window,
        "timeout": PATIENCE_MS,
        "streamIdleTimeoutMs": PATIENCE_MS,
    }
    generation["modalities"] = {"image": "image" in target.inputs}
    model = {
        "id": target.model,
        "baseUrl": f"{target.url}/v1",
        "envKey": "OLLAMA_PROXY_KEY",
        "generationConfig": generation,
    }
    settings: Json = {
        "env": {"OLLAMA_PROXY_KEY": target.key} | no_proxy(target),
        "modelProviders": {"openai": [model]},
        "security": {"auth": {"selectedType": "openai"}},
        # Another provider may have a model of the same name.
        "model": {"name": target.model, "baseUrl": model["baseUrl"]},
        **dict.fromkeys(QWEN_SIDE_MODELS, ""),
        "agents": {"builtin": {"exploreModel": "inherit"}, "crossSessionMessaging": False},
        "permissions": {"deny": [f"Agent({name})" for name in qwen_agents_elsewhere()]},
        "artifact": {"publisher": "local"},
        "telemetry": {"enabled": False},
        "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
        "ui": {"enableFollowupSuggestions": False},
        "tools": {"approvalMode": "default", "webSearch": {"enabled": False}},
    }
    if target.is_lean:
        settings["tools"]["eager"] = QWEN_EAGER_TOOLS
        settings |= {"skills": {"disabledLevels": ["bundled"]}, "experimental": {"cron": False, "artifact": False}}
    return settings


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
    files = {"~/.cline/data/settings/providers.json": as_json(config)}
    if not target.is_lean:
        return Setup(files, [in_editor])
    files["~/.cline/data/settings/global-settings.json"] = as_json({"disabledTools": CLINE_EXTRAS})
    return Setup(files, [in_editor], alone=as_json(config), left_out="agent teams and the UX verifier")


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
    requestOptions:
      noProxy:
        - {as_json(host_of(target))}
    defaultCompletionOptions:
      contextLength: {target.told_window}
      maxTokens: {target.reply_limit}\
"""
    if target.api_key:
        config += f"\n    apiKey: {as_json(target.key)}"
    return Setup({"~/.continue/config.yaml": config})


def aider_route(target: Target) -> dict[str, str]:
    """Give the variables that decide where Aider's prompts go."""
    return {"OLLAMA_API_BASE": target.url, "USE_LITELLM_PROXY": "False"} | no_proxy(target)


def aider_variables(target: Target) -> dict[str, str]:
    variables = aider_route(target)
    if target.api_key:
        variables["OLLAMA_API_KEY"] = target.key
    return variables


def aider(target: Target) -> Setup:
    config = [*(f"{use}: {as_json(f'ollama_chat/{target.model}')}" for use in AIDER_MODELS), "set-env:"]
    config += [f"  - {as_json(f'{name}={value}')}" for name, value in aider_variables(target).items()]
    # An entry under the model's own name would replace Aider's defaults for it. This name adds to them.
    model_settings = f"- name: aider/extra_params\n  extra_params:\n    num_ctx: {target.told_window}"
    # This holds for every model, also for one that an alias or a variable of the user's brings in.
    model_settings += f"\n    api_base: {as_json(target.url)}"
    files = {".aider.conf.yml": "\n".join(config), ".aider.model.settings.yml": model_settings}
    notes = ["A fixed num_ctx stops Aider from reloading the model on every turn."]
    if target.on_overflow == "refuse":
        notes.append("A request that doesn't fit is refused rather than trimmed: /drop a file, or /clear the chat.")
    return Setup(files, notes, closed="other providers")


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
