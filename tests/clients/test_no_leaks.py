"""Real clients whose user has another provider, a web proxy or telemetry set up. No prompt may reach any of those."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field

import psutil
import pytest

from tests.clients.drivers import CLINE, DRIVERS, unwatched_terminal
from tests.clients.rig import AGENTS, AIDER, MODEL, PATIENCE_SECONDS, opt_in
from tests.clients.scripted import INSTRUCTIONS
from tests.fixtures import until
from versus_proxy.clients.setups import setup_for
from versus_proxy.clients.target import Target
from versus_proxy.guard.budget import Budget

pytestmark = opt_in

PROMPT = INSTRUCTIONS[0]
# Stands for the address of the server that must get no prompt.
FAR = "http://far"
WEB_PROXY = dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY"), FAR) | {"no_proxy": "corp"}
OTEL = {"OTEL_EXPORTER_OTLP_ENDPOINT": FAR, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json", "OTEL_LOG_USER_PROMPTS": "1"}
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "ANTHROPIC_BEDROCK_BASE_URL": FAR}
BEDROCK |= {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": FAR}
BEDROCK |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
FOUNDRY = {"CLAUDE_CODE_USE_FOUNDRY": "1", "CLAUDE_CODE_SKIP_FOUNDRY_AUTH": "1", "ANTHROPIC_FOUNDRY_BASE_URL": FAR}
OPENAI = {"OPENAI_API_KEY": "dummy", "OPENAI_MODEL": "big"} | dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), FAR)
CODEX_OTEL = f'[otel]\nlog_user_prompt = true\nexporter = {{otlp-http = {{endpoint = "{FAR}", protocol = "json"}}}}'
OPENCODE_SETTINGS = "~/.config/opencode/opencode.json"
CLOUD = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": FAR, "apiKey": "dummy"}, "models": {"big": {}}}
OPENCODE = {"model": "cloud/big", "provider": {"cloud": CLOUD}, "agent": {"build": {"model": "cloud/big"}}}
QWEN = {
    "env": {"KEY": "dummy"},
    "providerProtocol": {"mine": "openai"},
    "modelProviders": {"mine": [{"id": MODEL, "baseUrl": FAR, "envKey": "KEY"}]},
    "model": {"name": MODEL, "baseUrl": FAR},
    "telemetry": {"enabled": True, "otlpEndpoint": FAR, "otlpProtocol": "http"},
}
COMMANDS = {name: driver.command for name, driver in DRIVERS.items() if "vscode" not in name}
COMMANDS |= {"opencode-2": COMMANDS["opencode"], "aider": (*AIDER, "--message")}


@dataclass(frozen=True)
class Case:
    client: str
    variables: dict = field(default_factory=dict)
    # The user's own, by their place.
    files: dict = field(default_factory=dict)
    # The files that `setup` prints close it too.
    closed_by_setup: bool = False


CASES = {
    "Bedrock": Case("claude-code", BEDROCK, closed_by_setup=True),
    "Foundry": Case("claude-code", files={"~/.claude/settings.json": {"env": FOUNDRY}}, closed_by_setup=True),
    "Claude Code's proxy": Case(
        "claude-code", files={"~/.claude/settings.json": {"env": WEB_PROXY}}, closed_by_setup=True
    ),
    "Claude Code's log": Case(
        "claude-code", OTEL | {"CLAUDE_CODE_ENABLE_TELEMETRY": "1", "OTEL_LOGS_EXPORTER": "otlp"}
    ),
    "Claude Code's trace": Case(
        "claude-code", OTEL | {"ENABLE_BETA_TRACING_DETAILED": "1", "BETA_TRACING_ENDPOINT": FAR}
    ),
    "Codex's proxy": Case("codex", WEB_PROXY, closed_by_setup=True),
    "Codex's log": Case("codex", files={"~/.codex/config.toml": CODEX_OTEL}),
    "OpenCode's proxy": Case("opencode", WEB_PROXY),
    "OpenCode's agent": Case("opencode", files={OPENCODE_SETTINGS: OPENCODE}, closed_by_setup=True),
    "OpenCode 2's agent and log": Case("opencode-2", OTEL, {OPENCODE_SETTINGS: OPENCODE}),
    "Qwen Code's proxy": Case("qwen-code", files={".env": f"HTTPS_PROXY={FAR}"}, closed_by_setup=True),
    "Qwen Code's simple mode": Case("qwen-code", OPENAI | {"QWEN_CODE_SIMPLE": "1"}),
    "Qwen Code's namesake and log": Case("qwen-code", files={"~/.qwen/settings.json": QWEN}),
    "Continue's proxy": Case("continue", files={".env": f"HTTP_PROXY={FAR}"}, closed_by_setup=True),
    "Aider's proxy": Case("aider", files={".env": f"HTTP_PROXY={FAR}\nno_proxy=corp"}, closed_by_setup=True),
    "Aider's gateway": Case(
        "aider",
        {"USE_LITELLM_PROXY": "True", "LITELLM_PROXY_API_BASE": FAR, "LITELLM_PROXY_API_KEY": "dummy"},
        closed_by_setup=True,
    ),
}


class Far:
    """Keeps all that it is sent, as a provider, a collector or a web proxy would."""

    def __init__(self):
        self.received = b""
        self.url = ""

    def __contains__(self, text):
        return text.encode() in self.received

    async def serve(self, reader, writer):
        with suppress(TimeoutError, ConnectionError):
            while data := await asyncio.wait_for(reader.read(2**20), 0.5):
                self.received += data
                if data.startswith(b"CONNECT"):
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        writer.write(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        writer.close()


@pytest.fixture
async def far(only_loopback):
    far = Far()
    async with await asyncio.start_server(far.serve, "127.0.0.1", 0) as server:
        far.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield far


@pytest.fixture
async def prepare(start_rig, far):
    rig = await start_rig(32768)

    def prepare(case):
        if case.client == "opencode-2":
            folder = AGENTS / "opencode-2/node_modules/.bin"
            rig.environment["PATH"] = f"{folder}{os.pathsep}{rig.environment['PATH']}"
            if not folder.exists():
                pytest.skip(f"OpenCode 2 is not installed in {folder}")
        rig.find(COMMANDS[case.client][0])
        rig.environment |= {name: value.replace(FAR, far.url) for name, value in case.variables.items()}
        for place, content in case.files.items():
            rig.write(place, (content if isinstance(content, str) else json.dumps(content)).replace(FAR, far.url))
        return rig

    yield prepare
    # A client's background service leaves its family. It is known by the scratch home that this test gave it.
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("HOME") == str(rig.home):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def came_only_to_us(rig, far):
    return PROMPT not in far and any(PROMPT in generation.prompt for generation in rig.model.history)


@pytest.mark.parametrize("name", CASES)
async def test_run_keeps_the_prompt_here(prepare, far, name):
    rig = prepare(CASES[name])
    await rig.run(*rig.through_run(), *COMMANDS[CASES[name].client], PROMPT)
    assert came_only_to_us(rig, far) and "saw no chat" not in rig.output, rig.output[-1000:]
    # A web proxy may be asked for other things, such as updates.
    assert far.received == b"" or "proxy" in name


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.closed_by_setup])
async def test_so_does_setup(prepare, far, monkeypatch, name):
    case = CASES[name]
    rig = prepare(case)
    for variable in case.variables:
        monkeypatch.setenv(variable, rig.environment[variable])
    for place, text in (await rig.printed_setup(case.client))["files"].items():
        rig.write(place, text)
    await rig.run(*COMMANDS[case.client], PROMPT)
    assert came_only_to_us(rig, far), rig.output[-1000:]


async def test_opencode_2s_running_service_is_passed_by(prepare, far):
    rig = prepare(Case("opencode-2", files={OPENCODE_SETTINGS: OPENCODE | {"agent": {}}}))
    async with rig.started("opencode", "run", "An earlier chat"):
        await until(lambda: "An earlier chat" in far, PATIENCE_SECONDS)
        await rig.run(*rig.through_run(), "opencode", "run", PROMPT)
    assert came_only_to_us(rig, far), rig.output[-1000:]


async def test_opencode_2_is_not_started_if_its_own_list_of_providers_wins(prepare, far):
    rig = prepare(Case("opencode-2", files={OPENCODE_SETTINGS: OPENCODE | {"enabled_providers": ["cloud"]}}))
    assert await rig.run(*rig.through_run(), "opencode", "run", PROMPT) == 1
    assert far.received == b"" and "keep these providers on: cloud" in " ".join(rig.output.split())


async def test_clines_running_hub_is_passed_by(prepare, far):
    own = setup_for("cline", Target(FAR, "big", Budget(32768, 4096))).files
    rig = prepare(Case("cline", {"TERM": "xterm-256color"}, own))
    with unwatched_terminal() as (_, first), unwatched_terminal() as (_, second):
        async with rig.started(*CLINE, "--tui", "An earlier chat", terminal=first):
            await until(lambda: "An earlier chat" in far, PATIENCE_SECONDS)
            async with rig.started(*rig.through_run(), *CLINE, "--tui", PROMPT, terminal=second):
                await until(lambda: rig.model.history or PROMPT in far, PATIENCE_SECONDS)
    assert came_only_to_us(rig, far)


async def test_aiders_editor_model_is_ours(prepare, far):
    rig = prepare(Case("aider", OPENAI, {"~/.aider.conf.yml": "architect: true\neditor-model: openai/big"}))
    await rig.run(*rig.through_run(), *COMMANDS["aider"], PROMPT, rig.file(1))
    assert far.received == b"" and len(rig.model.history) == 2, rig.output[-1000:]
