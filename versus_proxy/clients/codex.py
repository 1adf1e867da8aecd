"""Codex's set-up. Codex offers `apply_patch` only if a catalog lists it, and its usual prompt demands that tool."""

from versus_proxy.chat import Json
from versus_proxy.clients.leaks import host_of, would_use_web_proxy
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
LEAN = """

[features]
goals = false

[skills.bundled]
enabled = false

# Codex leaves out its own tools for other threads when a server has their name. This one is never started.
[mcp_servers.codex_tui]
command = "none"
enabled = false\
"""


def codex(target: Target) -> Setup:
    config = f"""\
model = {as_json(target.model)}
review_model = {as_json(target.model)}
model_provider = "versus"
model_context_window = {target.told_window}
model_auto_compact_token_limit = {codex_compacts_at(target.told_budget, target.reply_limit)}
web_search = "disabled"

[otel]
exporter = "none"

# Else a later run with another provider may be sent these conversations, to draw memories from.
[memories]
generate_memories = false

[model_providers.versus]
name = "Ollama through versus-proxy"
base_url = {as_json(f"{target.url}/v1")}
wire_api = "responses"\
"""
    if target.api_key:
        config += '\nenv_key = "VERSUS_API_KEY"'
    left_out = ""
    if target.is_lean:
        config += LEAN
        left_out = "goals, bundled skills, and the tools for other threads and worktrees"
    files = {
        "~/.codex/config.toml": f"model_catalog_json = {as_json(CATALOG)}\n{config}",
        f"~/.codex/{CATALOG}": as_json({"models": [_catalog_entry(target)]}),
    }
    if would_use_web_proxy(target, takes_a_star=False):
        files["~/.codex/.env"] = f"NO_PROXY=${{NO_PROXY}},{host_of(target)}"
    notes = [
        "Codex resumes an older conversation with the provider that it began with; `codex fork` brings it here. "
        "If Codex's background server is running, restart it."
    ]
    return Setup(files, notes, alone=config, closed="web search, memories and telemetry", left_out=left_out)


def _catalog_entry(target: Target) -> Json:
    return {
        "slug": target.model,
        "display_name": target.model,
        "base_instructions": INSTRUCTIONS,
        "apply_patch_tool_type": "freeform",
        "shell_type": "default",
        "context_window": target.told_window,
        "truncation_policy": {"mode": "bytes", "limit": LONGEST_OUTPUT_BYTES},
        "input_modalities": target.inputs,
        "visibility": "list",
        "priority": 0,
        "supported_in_api": True,
        "support_verbosity": False,
        "supports_parallel_tool_calls": True,
        "supports_reasoning_summaries": False,
        "supported_reasoning_levels": [],
        "experimental_supported_tools": [],
    }
