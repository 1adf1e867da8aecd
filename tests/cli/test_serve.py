import socket
import subprocess
import sys

from tests.cli.helpers import run_command, server_process
from tests.conversations import agent_chat
from tests.fixtures import post


async def test_serve_guards_a_chat_and_logs_one_line(ollama):
    async with server_process("serve", "--upstream", ollama.url, "--context-length", "4k") as (process, url):
        assert (await post(f"{url}/api/chat", agent_chat("caller", 20))).action == "trim"
        line = (await process.stderr.readline()).decode()
    assert "chat model=caller tokens=" in line and "/4096 action=trim" in line


async def test_an_upstream_that_is_the_proxy_itself_stops_the_start():
    result = await run_command("serve", "--upstream", "localhost:11435")
    assert result.exit_code == 1 and "is this proxy itself" in result.output


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = [sys.executable, "-m", "versus_proxy", "serve", "--port", str(port)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and result.stderr.startswith(f"Error: can't listen on 127.0.0.1:{port}")


async def test_listening_beyond_loopback_is_warned_of(monkeypatch):
    monkeypatch.setattr(
        sys.modules["versus_proxy.cli.serve"], "run_server", lambda app, host, port, ready: ready("http://x")
    )
    assert "beyond loopback" in (await run_command("serve", "--host", "0.0.0.0")).output
    assert "beyond loopback" not in (await run_command("serve")).output
