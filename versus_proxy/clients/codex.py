"""Codex's set-up. Codex offers `apply_patch` only if a catalog lists it, and its usual prompt demands that tool."""

from versus_proxy.chat import Json
from versus_proxy.clients.target import Setup, Target, as_json
from versus_proxy.clients.windows import codex_compacts_at

CATALOG = "versus-proxy-models.json"
LONGEST_OUTPUT_BYTES = 10_000
# A catalog has to bring its own.
INSTRUCTIONS = """\
You are a coding agent, working with the user in their project through a terminal.

- Look before you change: search with `rg`, and read the parts of a file that you need.
- Change and create files with the apply_patch tool. Keep each change small, and in the project's style.
- Follow any AGENTS.md that covers a file that you touch. The user's own words come first.
- Run the tests or the program to check your work, and mend what you broke.
- Don't commit, discard changes that aren't yours, or delete data, unless you are asked to.
- Go on until the task is done. Then say briefly what you changed, what you checked, and what is left.\
"""


def codex(target: Target) -> Setup:
    config = f"""\
model = {as_json(target.model)}
model_provider = "versus"
model_context_window = {target.told_window}
model_auto_compact_token_limit = {codex_compacts_at(target.told_budget, target.reply_limit)}
web_search = "disabled"

[model_providers.versus]
name = "Ollama through versus-proxy"
base_url = {as_json(f"{target.url}/v1")}
wire_api = "responses"\
"""
    if target.api_key:
        config += '\nenv_key = "VERSUS_API_KEY"'
    files = {
        "~/.codex/config.toml": f"model_catalog_json = {as_json(CATALOG)}\n{config}",
        f"~/.codex/{CATALOG}": as_json({"models": [_catalog_entry(target)]}),
    }
    return Setup(files, ["Live web search is off, because requests that offer it can't be guarded."], alone=config)


def _catalog_entry(target: Target) -> Json:
    return {
        "slug": target.model,
        "display_name": target.model,
        "base_instructions": INSTRUCTIONS,
        "apply_patch_tool_type": "freeform",
        "shell_type": "default",
        "context_window": target.told_window,
        "truncation_policy": {"mode": "bytes", "limit": LONGEST_OUTPUT_BYTES},
        "input_modalities": ["text", "image"] if "vision" in target.capabilities else ["text"],
        "visibility": "list",
        "priority": 0,
        "supported_in_api": True,
        "support_verbosity": False,
        "supports_parallel_tool_calls": True,
        "supports_reasoning_summaries": False,
        "supported_reasoning_levels": [],
        "experimental_supported_tools": [],
    }
