"""`versus-proxy run`, with a small program in each agent's place. test_real_clients.py has the real ones."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import psutil
import pytest
from aiohttp import web

from tests.cli.helpers import run_command
from tests.conversations import say
from tests.upstreams import StandIn
from versus_proxy.clients import leaks
from versus_proxy.clients.launch import AGENTS

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-in is a script, and the signals are POSIX's")

# Reports what it was given, then does as each line of its input says.
STAND_IN = """\
import json, os, signal, sys, urllib.request

if sys.argv[-1] in ("--version", "models"):
    sys.exit(print(os.environ.get("STAND_IN_" + sys.argv[-1].strip("-").upper(), "1.0.0")))

def report(value):
    print(json.dumps(value), flush=True)

for number in (signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda got, _: os.write(1, b"%d\\n" % got))
given = [*sys.argv[1:], *os.environ.values()]
files = {path: open(path).read() for path in given if "versus-proxy-" in path and os.path.isfile(path)}
report({"arguments": sys.argv[1:], "variables": dict(os.environ), "files": files})
for line in sys.stdin:
    if line == "chat\\n":
        body = {"model": "fake", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
        key = {"x-api-key": os.environ["ANTHROPIC_AUTH_TOKEN"]}
        url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
        request = urllib.request.Request(url, json.dumps(body).encode(), key)
        report(json.load(urllib.request.urlopen(request))["content"][0]["text"])
    else:
        sys.exit(int(line))
"""
# Makes its terminal the controlling one, as a shell's is, and then becomes the command.
ON_TERMINAL = "import os, sys; os.open(sys.argv[1], os.O_RDWR); os.execv(sys.argv[2], sys.argv[2:])"


def heed_signals():
    """A test run in the background, or under nohup, would pass on that it ignores these."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Run:
    def __init__(self, process):
        self.process = process

    async def heard(self):
        return json.loads(await self.process.stdout.readline())

    async def ask(self, line):
        self.process.stdin.write(f"{line}\n".encode())
        return await self.heard()

    async def exit(self, status):
        _, self.said = await self.process.communicate(f"{status}\n".encode())
        return self.process.returncode


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for agent in AGENTS.values():
        (tmp_path / "bin" / agent.program).write_text(f"#!{sys.executable}\n{STAND_IN}")
        (tmp_path / "bin" / agent.program).chmod(0o755)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    return tmp_path / "home"


@pytest.fixture
def start(home):
    @asynccontextmanager
    async def start(*arguments, terminal=None):
        command = [sys.executable, "-m", "versus_proxy", "run", *map(str, arguments)]
        if terminal:
            command = [sys.executable, "-c", ON_TERMINAL, terminal, *command]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *command, cwd=home, start_new_session=True, preexec_fn=heed_signals, **pipes
        )
        try:
            async with asyncio.timeout(60):
                yield Run(process)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    return start


@pytest.fixture
async def proxy(fake_proxy, monkeypatch):
    proxy = await fake_proxy(context_length="32k", api_key="sesame")
    monkeypatch.setenv("VERSUS_PORT", str(proxy.client.port))
    monkeypatch.setenv("VERSUS_API_KEY", "sesame")
    return proxy


@pytest.mark.parametrize("client", AGENTS)
async def test_the_agent_gets_its_set_up_and_its_arguments_and_nothing_stays(start, proxy, home, client):
    own = ["--model", "other", "two words", "--help", "$HOME"]
    async with start(client, *own) as run:
        given = await run.heard()
        assert await run.exit(7) == 7
    assert given["arguments"][-len(own) :] == own and "sesame" not in " ".join(given["arguments"])
    assert f"{proxy.url}/p/{'strict' if client == 'aider' else 'managed'}" in json.dumps(given)
    assert not any(Path(path).exists() for path in given["files"]) and list(home.iterdir()) == []


async def test_it_starts_a_proxy_when_none_runs_and_stops_it_afterwards(
    start, aiohttp_server, unused_tcp_port, monkeypatch, tmp_path
):
    upstream = await aiohttp_server(StandIn().app)
    monkeypatch.setenv("VERSUS_UPSTREAM", str(upstream.make_url("")))
    monkeypatch.setenv("VERSUS_PORT", str(unused_tcp_port))
    async with start("claude") as run:
        url = (await run.heard())["variables"]["ANTHROPIC_BASE_URL"]
        assert await run.ask("chat") == "Hi"
        assert await run.exit(0) == 0
    assert "model=fake" in (tmp_path / "state/run.log").read_text()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", int(url.split(":")[2].partition("/")[0]))


async def test_a_setting_given_here_gets_a_proxy_of_its_own_which_outlasts_signals(start, proxy):
    async with start("--upstream", proxy.upstream_url, "--context-length", "128k", "claude-code") as run:
        assert (await run.heard())["variables"]["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "131072"
        for number in (signal.SIGINT, signal.SIGHUP):
            run.process.send_signal(number)
            assert await run.heard() == number
        assert await run.ask("chat") == "Hi" and proxy.logged("chat") == []
        run.process.terminate()
        assert await run.process.wait() == 128 + signal.SIGTERM


async def test_one_ctrl_c_reaches_the_agent_once(start, proxy):
    keyboard, terminal = os.openpty()
    async with start("claude-code", terminal=os.ttyname(terminal)) as run:
        await run.heard()
        # Stopped, it can't pass the signal on so soon that the agent takes the two for one.
        run.process.send_signal(signal.SIGSTOP)
        os.write(keyboard, b"\x03")
        assert await run.heard() == signal.SIGINT
        run.process.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.5)
        assert await run.ask("chat") == "Hi" and len(proxy.logged("chat")) == 1
    os.close(keyboard)
    os.close(terminal)


async def test_it_names_what_keeps_an_agent_from_starting(home, proxy, monkeypatch, unused_tcp_port):
    async def failure(*arguments):
        result = await run_command("run", *arguments)
        return result.exit_code, result.stderr

    status, text = await failure("vscode")
    assert status == 1 and "claude-code, codex" in text
    status, text = await failure("--upstream", f"127.0.0.1:{unused_tcp_port}", "codex")
    assert status == 1 and "can't reach Ollama" in text
    monkeypatch.setenv("QWEN_CODE_SYSTEM_SETTINGS_PATH", __file__)
    status, text = await failure("qwen-code")
    assert status == 1 and "would hide Qwen Code's system settings" in text
    monkeypatch.setenv("PATH", str(home))
    status, text = await failure("codex")
    assert status == 127 and "no `codex` on PATH" in text


@pytest.mark.parametrize("client", AGENTS)
async def test_our_host_joins_the_users_own_exemptions_from_a_web_proxy(start, proxy, monkeypatch, client):
    monkeypatch.setenv("NO_PROXY", "corp, lab")
    monkeypatch.setenv("no_proxy", "other,corp")
    async with start(client) as run:
        variables = (await run.heard())["variables"]
    assert variables["NO_PROXY"] == variables["no_proxy"] == "corp,lab,other,127.0.0.1"


@pytest.mark.parametrize(
    ("version", "first"), [("1.19.5", "run"), ("opencode v2.2.5", "--standalone"), ("2.0.0", "--standalone")]
)
async def test_only_opencode_2_is_told_to_do_without_its_service(start, proxy, monkeypatch, version, first):
    monkeypatch.setenv("STAND_IN_VERSION", version)
    monkeypatch.setenv("STAND_IN_MODELS", "versus/hf.co/a/b")
    async with start("opencode", "run", "Hi") as run:
        assert (await run.heard())["arguments"][0] == first


@pytest.mark.parametrize("chats", [False, True])
async def test_it_says_so_if_the_agent_ends_and_no_chat_of_its_came(start, proxy, chats):
    key = {"x-api-key": "sesame"}
    await proxy.chat(say("fake"), headers=key)
    async with start("claude-code") as run:
        await run.heard()
        await proxy.chat(say("fake"), headers=key | {"User-Agent": "opencode/1"})
        if chats:
            await run.ask("chat")
        assert await run.exit(0) == 0
    assert (b"saw no chat from Claude Code" in run.said, b"To go on" in run.said) == (not chats, chats)


@pytest.mark.parametrize("option", ["--lean", "--full"])
async def test_it_says_what_it_left_out_and_resumes_in_the_same_way(start, proxy, option):
    async with start(option, "claude-code") as run:
        (settings,) = (await run.heard())["files"].values()
        await run.ask("chat")
        await run.exit(0)
    assert ("disableWorkflows" in settings) == (b"Left out" in run.said) == (option == "--lean")
    assert f"run {option} claude-code --continue".encode() in run.said


@pytest.mark.parametrize(("folder", "options"), [(".cline", []), ("other", ["--config", "other"])])
async def test_a_lean_cline_keeps_the_users_general_settings(start, proxy, home, folder, options):
    own = home / folder / "data/settings/global-settings.json"
    own.parent.mkdir(parents=True)
    own.write_text('{"telemetryOptOut": true, "disabledTools": ["editor"]}')
    async with start("--lean", "cline", *options) as run:
        given = await run.heard()
    settings = json.loads(given["files"][given["variables"]["CLINE_GLOBAL_SETTINGS_PATH"]])
    assert settings["telemetryOptOut"] and {"editor", "team_task"} <= set(settings["disabledTools"])

    own.write_text("[")
    async with start("--lean", "cline", *options) as run:
        assert await run.exit(0) == 1 and b"Mend that file, or add --full" in run.said


async def test_the_servers_key_reaches_it_and_is_neither_listed_nor_printed(start, proxy, monkeypatch):
    async def version(request):
        keys.append(request.headers.get("Authorization"))
        return web.json_response({"version": "0.24.0"})

    keys = []
    proxy.upstream.routes["/api/version"] = version
    async with start("--upstream", proxy.upstream_url.replace("//", "//:hush@"), "claude-code") as run:
        given = await run.heard()
        listed = psutil.Process(run.process.pid).cmdline()
        await run.ask("chat")
        await run.exit(0)
    assert set(keys) == {aiohttp.encode_basic_auth("", "hush")} and "--upstream" in listed and b"--upstream" in run.said
    assert "hush" not in f"{listed} {given} {run.said}"
    assert "hush" not in (await run_command("setup", "service", "--upstream", "http://:hush@127.0.0.1:9")).output


CORP = "HTTP_PROXY=http://corp:8080\n"


@pytest.mark.parametrize(
    ("command", "place", "text", "cause"),
    [
        ("claude", "policies/managed-settings.json", '{"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}', "USE_BEDROCK"),
        ("claude", "policies/managed-settings.d/a.json", '\ufeff{"env": {"no_proxy": "corp"}}', "sets no_proxy"),
        ("claude", "policies/managed-settings.json", '{"env": ', "can't be read"),
        ("claude", "policies/managed-settings.json", '{"env": {"CLAUDE_CODE_USE_BEDROCK": "0", "TZ": "UTC"}}', None),
        ("claude --settings={}", "none", "", "--settings would replace"),
        ("claude -p -- --settings", "none", "", None),
        ("codex", "policies/managed_config.toml", 'model_provider = "corp"', "sets model_provider"),
        ("codex", "policies/requirements.toml", 'allowed_sandbox_modes = ["read-only"]', None),
        ("codex", ".codex/.env", f"{CORP}NO_PROXY=corp", "replaces NO_PROXY"),
        ("codex", ".codex/.env", f'{CORP}NO_PROXY="corp,127.0.0.1"\r\n', None),
        ("codex", ".codex/.env", CORP + "NO_PROXY=${NO_PROXY},corp", None),
        ("codex", ".codex/environments.toml", '[[environments]]\nid = "far"', "run commands elsewhere"),
        ("opencode", "policies/opencode.json", "{}", "providers on: cloud"),
        ("qwen --bare", "none", "", "--bare would replace"),
        ("cline", ".cline/agents/a.yml", "---\nname: a\nproviderId: anthropic\n---\nReview.", "names a provider"),
        ("cline", ".cline/agents/a.yml", "---\nname: a\n---\nLook for\nproviderId: in the code.", None),
    ],
)
async def test_it_refuses_to_start_where_it_cannot_keep_the_prompt_here(
    home, proxy, monkeypatch, command, place, text, cause
):
    for name in ("CLAUDE_CODE_POLICIES", "CODEX_POLICIES", "OPENCODE_POLICIES"):
        monkeypatch.setattr(leaks, name, home / "policies")
    monkeypatch.setenv("STAND_IN_MODELS", "cloud/big\nversus/fake")
    (home / place).parent.mkdir(parents=True, exist_ok=True)
    (home / place).write_text(text)
    # On this word the stand-in ends at once.
    result = await run_command("run", *command.split(), "--version")
    assert result.exit_code == (1 if cause else 0) and (cause or "saw no chat") in " ".join(result.stderr.split())


async def test_qwen_codes_subagents_of_other_providers_are_denied_and_local_ones_are_not(start, proxy, home):
    (home / ".qwen/agents").mkdir(parents=True)
    for name, line in {"far": "model: 'anthropic:big'", "near": "model: qwen3:8b", "program": "executor: x"}.items():
        (home / f".qwen/agents/{name}.md").write_text(f"---\nname: {name}-one\n{line}\n---\nReview the code.")
    async with start("qwen") as run:
        (settings,) = (await run.heard())["files"].values()
    assert json.loads(settings)["permissions"]["deny"][2:] == ["Agent(far-one)", "Agent(program-one)"]


@pytest.mark.parametrize(("client", "exempt"), [("claude-code", "*"), ("codex", "*,127.0.0.1")])
async def test_a_star_stays_alone_except_for_codex_which_ignores_it(start, proxy, monkeypatch, client, exempt):
    for name in leaks.NO_PROXY:
        monkeypatch.setenv(name, "*")
    async with start(client) as run:
        assert (await run.heard())["variables"]["no_proxy"] == exempt


async def test_doctor_finds_its_proxy_and_it_records(start, aiohttp_server, unused_tcp_port, monkeypatch, tmp_path):
    upstream = await aiohttp_server(StandIn().app)
    monkeypatch.setenv("VERSUS_UPSTREAM", str(upstream.make_url("")))
    monkeypatch.setenv("VERSUS_PORT", str(unused_tcp_port))
    monkeypatch.setenv("VERSUS_STATE_DIR", str(tmp_path / "state"))
    async with start("--context-length", "32k", "--record", tmp_path / "recorded", "claude-code") as run:
        url = (await run.heard())["variables"]["ANTHROPIC_BASE_URL"].partition("/p/")[0]
        await run.ask("chat")
        assert f"The proxy is running at {url}" in (await run_command("doctor")).stdout
        await run.exit(0)
    assert "No proxy answers" in (await run_command("doctor")).stdout
    assert "Hello" in (await run_command("explain", tmp_path / "recorded", "--turn", 1, "--prompt")).stdout
