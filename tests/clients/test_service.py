"""`versus-proxy setup service`."""

import asyncio
import json
import plistlib
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.cli.helpers import run_command
from tests.fixtures import post
from tests.upstreams import StandIn


@pytest.fixture
def config(tmp_path):
    path = tmp_path / 'Ana’s 100% "own" $HOME; it\'s.toml'
    path.write_text("port = 0")
    return path


async def printed(system, *options):
    return await run_command("setup", "service", "--system", system, *options)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
async def test_systemd_accepts_the_unit_and_reads_its_command_as_meant(config, tmp_path):
    result = await printed("systemd", "--config", config, "--context-length", "64k")
    (unit := tmp_path / "versus-proxy.service").write_text(result.stdout)

    def verify(level):
        environment = {"XDG_RUNTIME_DIR": str(tmp_path), "HOME": str(tmp_path), "SYSTEMD_LOG_LEVEL": level}
        command = [shutil.which("systemd-analyze"), "--user", "verify", unit]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    assert verify("info").stderr == ""
    (line,) = [line for line in verify("debug").stdout.splitlines() if "versus_proxy serve" in line]
    # systemd undoes a doubled dollar only when it starts the command.
    words = shlex.split(line.partition("Command Line: ")[2].replace("\\$\\$", "$"))
    assert words == [sys.executable, "-m", "versus_proxy", "serve", "--config", str(config), "--context-length", "64k"]
    assert "systemctl --user enable --now versus-proxy" in result.stderr and "/etc/wsl.conf" in result.stderr


async def test_the_launchd_agents_command_starts_a_proxy_from_any_folder(config, aiohttp_server, monkeypatch):
    upstream = await aiohttp_server(StandIn().app)
    with monkeypatch.context() as patch:
        patch.chdir(config.parent)
        result = await printed("launchd", "--config", config.name, "--upstream", upstream.make_url(""))
    agent = plistlib.loads(result.stdout.encode())
    assert agent["RunAtLoad"] and f"LaunchAgents/{agent['Label']}.plist" in result.stderr.partition("bootstrap")[2]

    process = await asyncio.create_subprocess_exec(*agent["ProgramArguments"], stderr=subprocess.PIPE)
    try:
        url = (await process.stderr.readline()).decode().partition("url=")[2].split()[0]
        assert (await post(f"{url}/versus/health", None, "GET")).json["ollama"] == "reachable"
    finally:
        process.terminate()
        await process.communicate()


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs PowerShell")
async def test_powershell_reads_the_task_as_meant(config, tmp_path):
    # Only Windows has the scheduler's commands, so these stand in and hand back what they were given.
    stand_ins = """
        function New-ScheduledTaskAction($Execute, $Argument) { "$Execute $Argument" }
        function Register-ScheduledTask($Action) { ConvertTo-Json $Action -EscapeHandling EscapeNonAscii }
        function New-ScheduledTaskTrigger {}; function New-ScheduledTaskSettingsSet {}; function Start-ScheduledTask {}
    """
    (script := tmp_path / "task.ps1").write_text(stand_ins + (await printed("windows", "--config", config)).stdout)
    action = subprocess.run(["pwsh", "-NoProfile", script], capture_output=True, text=True, check=True).stdout
    serve = [sys.executable, "-m", "versus_proxy", "serve", "--config", str(config)]
    assert json.loads(action) == subprocess.list2cmdline(["conhost.exe", "--headless", *serve])


async def test_it_names_variables_that_the_service_would_miss_without_their_values(monkeypatch):
    monkeypatch.setenv("VERSUS_API_KEY", "sesame")
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "65536")
    result = await printed("systemd")
    assert "VERSUS_API_KEY, OLLAMA_CONTEXT_LENGTH" in result.stderr and "sesame" not in result.output


@pytest.mark.parametrize(
    ("options", "cause"), [(["--context-length", "lots"], "not a size"), (["--model", "qwen3"], "for a client's")]
)
async def test_it_prints_no_service_for_a_bad_option(options, cause):
    result = await printed("systemd", *options)
    assert result.exit_code != 0 and cause in result.stderr and result.stdout == ""
