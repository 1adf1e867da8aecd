import errno
import socket
import subprocess
import sys

import pytest

from tests.cli.helpers import run_command, server_process
from tests.conversations import agent_chat
from tests.fixtures import post
from versus_proxy.server.listening import why_not_listening


async def test_serve_guards_a_chat_and_logs_one_line(ollama):
    async with server_process("serve", "--upstream", ollama.url, "--context-length", "4k") as (process, url):
        assert (await post(f"{url}/api/chat", agent_chat("caller", 20))).action == "trim"
        line = (await process.stderr.readline()).decode()
    assert " chat " in line and "model=caller tokens=" in line and "/4096 action=trim" in line


async def test_an_upstream_that_is_the_proxy_itself_stops_the_start():
    result = await run_command("serve", "--upstream", "localhost:11435")
    assert result.exit_code == 1 and "is this proxy itself" in result.output


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = [sys.executable, "-m", "versus_proxy", "serve", "--port", str(port)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and result.stderr.startswith(f"Error: can't listen on 127.0.0.1:{port}")
    assert "the port is in use" in result.stderr


@pytest.mark.parametrize(
    ("platform", "port", "cause"),
    [("darwin", 11435, "Claude Desktop"), ("linux", 11435, "perhaps by another"), ("darwin", 11434, "OLLAMA_HOST")],
)
def test_the_likely_holder_of_a_port_is_named(monkeypatch, platform, port, cause):
    monkeypatch.setattr(sys, "platform", platform)
    assert cause in why_not_listening(OSError(errno.EADDRINUSE, "Address already in use"), port)


@pytest.fixture
def not_listening(monkeypatch):
    """`serve` says what it says at the start, and ends."""
    monkeypatch.setattr("versus_proxy.cli.serve.run_server", lambda app, host, port, ready: ready("http://x"))


async def test_the_start_names_the_folder_in_use_and_a_misspelt_variable(not_listening, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VERSUS_RECORD", "false")
    monkeypatch.setenv("VERSUS_RECORD_MASK", "sk-1")
    assert "record=" not in (await run_command("serve")).output
    assert not (tmp_path / "false").exists()
    said = (await run_command("serve", "--record", "here")).output
    assert f"record={tmp_path / 'here'} masks=0" in said and "did_you_mean=VERSUS_RECORD_MASKS" in said


async def test_listening_beyond_loopback_is_warned_of(not_listening):
    assert "beyond loopback" in (await run_command("serve", "--host", "0.0.0.0")).output
    assert "beyond loopback" not in (await run_command("serve")).output


async def test_a_misspelt_command_gets_the_right_one_and_a_flag_that_cannot_apply_is_refused():
    assert "serve" in (await run_command("serv")).output.splitlines()[-1]
    assert "for a request file" in (await run_command("explain", "recordings", "--profile", "strict")).output
