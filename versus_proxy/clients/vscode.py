"""VS Code's set-up: a Custom Endpoint, and the settings that the Ollama and Versus extensions need."""

from pathlib import Path

from versus_proxy.chat import Json
from versus_proxy.clients.target import Setup, Target, as_json, profile_url
from versus_proxy.settings.schema import MONITOR_PROFILE
from versus_proxy.upstream.model import numbers_in

FIRST_MENDED = (0, 0, 12)
# Where VS Code and its remote servers keep extensions, under a home folder.
FOLDERS = (".vscode*/extensions", ".local/share/code-server/extensions")
# Seen from WSL, where the proxy may run while VS Code runs on Windows.
WINDOWS_HOMES = Path("/mnt/c/Users")


def vscode(target: Target) -> Setup:
    files = {
        "VS Code's chatLanguageModels.json": as_json([_custom_endpoint(target)]),
        "VS Code's settings.json": as_json(_settings(target)),
    }
    left_out = "the tool that makes a new workspace" if target.is_lean else ""
    return Setup(files, _steps(target), _warnings(target), left_out=left_out)


def _model_label(target: Target) -> str:
    return f"{target.model} (versus-proxy)"


def _key_header(target: Target) -> Json:
    # A Custom Endpoint ignores an Authorization header that the user gives.
    return {"x-api-key": target.key}


def _custom_endpoint(target: Target) -> Json:
    model: Json = {
        "id": target.model,
        "name": _model_label(target),
        "url": f"{target.url}/v1/chat/completions",
        "toolCalling": "tools" in target.capabilities,
        "vision": "vision" in target.capabilities,
        "thinking": "thinking" in target.capabilities,
        "maxInputTokens": target.told_budget.prompt,
        "maxOutputTokens": target.budget.reserve,
    }
    if target.api_key:
        model["requestHeaders"] = _key_header(target)
    return {"name": "versus-proxy", "vendor": "customendpoint", "apiType": "chat-completions", "models": [model]}


def _settings(target: Target) -> Json:
    settings: Json = {
        "github.copilot.chat.summarizeAgentConversationHistoryThreshold": target.told_budget.prompt,
        "ollama.endpoint": target.url,
    }
    if target.api_key:
        settings["ollama.headers"] = _key_header(target)
    else:
        settings["versus-localqwen.ollamaUrl"] = profile_url(target.proxy_url, MONITOR_PROFILE)
    if target.is_lean:
        settings["github.copilot.chat.newWorkspaceCreation.enabled"] = False
    return settings


def _steps(target: Target) -> list[str]:
    steps = [
        'Reload the window, then open "Chat: Manage Language Models" once: until then, no model is offered.',
        f'Pick "{_model_label(target)}" in the chat. It is the Custom Endpoint, and needs no extension.',
        'With the Ollama extension, don\'t use "Add Models": its group goes to port 11434, past the proxy, whatever '
        'ollama.endpoint says. After a change of window, run "Ollama: Refresh Models".',
    ]
    if target.is_lean:
        steps.append(
            'Most of its prompt is tools that no setting turns off. Under "Configure Tools" in the chat, '
            "untick those that you don't use, such as the ones for notebooks, GitHub and extensions."
        )
    if target.api_key:
        steps.append("The Versus extension can't send an API key, so it can only watch a proxy that has no api_key.")
    elif target.is_managed:
        steps.append(
            "If both the Versus and the Ollama extension are installed, Versus reads the managed window as too large "
            "and its status bar turns red. The proxy trims, so nothing is clipped."
        )
    return steps


def _warnings(target: Target) -> list[str]:
    version = older_extension()
    if version and not target.steady_vscode:
        return [steady_advice(version)]
    return []


def older_extension() -> str | None:
    """Return the version of an installed extension that is older than 0.0.12, if there is one."""
    for home in (Path.home(), *WINDOWS_HOMES.glob("*")):
        for pattern in FOLDERS:
            for folder in home.glob(pattern):
                # An update leaves the earlier version's folder behind for a while.
                installed = folder.glob("[Oo]llama.[Oo]llama-[0-9]*")
                newest = max((numbers_in(entry.name) for entry in installed), default=FIRST_MENDED)
                if newest < FIRST_MENDED:
                    return ".".join(map(str, newest))
    return None


def steady_advice(version: str) -> str:
    return (
        f"VS Code's Ollama extension {version} miscounts after tool calls, so chats through it compact far too early. "
        "Update it to 0.0.12 or later, or set steady_vscode = true in the proxy's settings."
    )
