"""Each client's configuration for one model behind the proxy."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from versus_proxy.guard.window import Budget
from versus_proxy.turn.usage import NEARLY_FULL

LONGEST_REPLY = 32000
_KEY_HEADER = "The proxy has an api_key, so each extension must be given an Authorization: Bearer header."


@dataclass(frozen=True, slots=True)
class Target:
    url: str
    model: str
    budget: Budget
    needs_key: bool = False

    @property
    def key(self) -> str:
        """Clients insist on one, even when the proxy doesn't. The real one is never printed."""
        return "YOUR_VERSUS_API_KEY" if self.needs_key else "ollama"

    def if_keyed(self, text: str) -> str:
        return text if self.needs_key else ""

    @property
    def window(self) -> int:
        return self.budget.window

    @property
    def reply_limit(self) -> int:
        """For clients that both stop a reply at their output limit and compact that far from the window's end."""
        return max(self.budget.reserve, min(self.window // 4, LONGEST_REPLY))


@dataclass(frozen=True, slots=True)
class Setup:
    # Text by the place where it goes.
    files: dict[str, str]
    notes: list[str] = field(default_factory=list)


def vscode(target: Target) -> Setup:
    threshold = target.budget.prompt
    settings = {
        "ollama.endpoint": target.url,
        "versus-localqwen.ollamaUrl": target.url,
        "github.copilot.chat.summarizeAgentConversationHistoryThreshold": threshold,
    }
    notes = [
        f"The threshold leaves {target.budget.reserve:,} of {target.window:,} tokens for the reply. "
        f"Compaction will land at about {round(threshold * NEARLY_FULL):,} tokens.",
        "Reload the window afterwards, so that VS Code reads the models again.",
    ]
    if target.needs_key:
        notes.append(_KEY_HEADER)
    return Setup({"VS Code's settings.json": _json(settings)}, notes)


def opencode(target: Target) -> Setup:
    model = {"name": target.model, "limit": {"context": target.window, "output": target.reply_limit}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "Ollama through versus-proxy",
        "options": {"baseURL": f"{target.url}/v1", "apiKey": target.key},
        "models": {target.model: model},
    }
    config = {"model": f"versus/{target.model}", "provider": {"versus": provider}}
    return Setup({"opencode.json": _json(config)}, [_compacts_at(target.window - target.reply_limit)])


def codex(target: Target) -> Setup:
    limit = target.budget.prompt * 9 // 10
    config = f"""\
model = {_json(target.model)}
model_provider = "versus"
model_context_window = {target.window}
model_auto_compact_token_limit = {limit}
web_search = "disabled"

[model_providers.versus]
name = "Ollama through versus-proxy"
base_url = {_json(f"{target.url}/v1")}
wire_api = "responses"\
"""
    config += target.if_keyed('\nenv_key = "VERSUS_API_KEY"')
    notes = [_compacts_at(limit), "Live web search is off, because requests that offer it can't be guarded."]
    return Setup({"~/.codex/config.toml": config}, notes)


def claude_code(target: Target) -> Setup:
    models = ["ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("HAIKU", "SONNET", "OPUS"))]
    env = {
        "ANTHROPIC_BASE_URL": target.url,
        "ANTHROPIC_AUTH_TOKEN": target.key,
        **dict.fromkeys(models, target.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(target.window),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(target.reply_limit),
        # Otherwise each prompt opens with a line of its own, and the prompt cache never holds.
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
    }
    return Setup({".claude/settings.local.json": _json({"env": env})})


def qwen_code(target: Target) -> Setup:
    model = {"id": target.model, "baseUrl": f"{target.url}/v1", "envKey": "OLLAMA_PROXY_KEY"}
    config = {
        "env": {"OLLAMA_PROXY_KEY": target.key},
        "modelProviders": {"openai": [model | {"generationConfig": {"contextWindowSize": target.window}}]},
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": target.model},
    }
    return Setup({"~/.qwen/settings.json": _json(config)})


def cline(target: Target) -> Setup:
    form = f"API Provider: Ollama\nBase URL: {target.url}\nModel: {target.model}\nModel Context Window: {target.window}"
    form += target.if_keyed(f"\nAPI Key: {target.key}")
    return Setup(
        {"Cline's API configuration": form}, ["Cline sends this window as num_ctx, so it is the one that runs."]
    )


def continue_(target: Target) -> Setup:
    config = f"""\
name: Ollama through versus-proxy
version: 1.0.0
schema: v1
models:
  - name: {_json(target.model)}
    provider: ollama
    model: {_json(target.model)}
    apiBase: {_json(target.url)}
    defaultCompletionOptions:
      contextLength: {target.window}
      maxTokens: {target.reply_limit}\
"""
    config += target.if_keyed(f"\n    apiKey: {target.key}")
    return Setup({"~/.continue/config.yaml": config})


def aider(target: Target) -> Setup:
    name = _json(f"ollama_chat/{target.model}")
    files = {
        ".aider.conf.yml": f"model: {name}\nset-env:\n  - {_json(f'OLLAMA_API_BASE={target.url}')}",
        ".aider.model.settings.yml": f"- name: {name}\n  extra_params:\n    num_ctx: {target.window}",
    }
    files[".aider.conf.yml"] += target.if_keyed(f"\n  - OLLAMA_API_KEY={target.key}")
    return Setup(files, ["A fixed num_ctx stops Aider from reloading the model on every turn."])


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


def _compacts_at(tokens: int) -> str:
    return f"It will compact at about {tokens:,} tokens."


def _json(value: object) -> str:
    """A JSON string is also a TOML and a YAML one."""
    return json.dumps(value, indent=2, ensure_ascii=False)
