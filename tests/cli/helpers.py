import asyncio
import re
import subprocess
import sys
from contextlib import asynccontextmanager

from click.testing import CliRunner

from versus_proxy.cli import main


async def run_command(*arguments):
    """In a thread, so that servers on the test's own loop can answer it."""
    runner = CliRunner(env={"COLUMNS": "200"}, catch_exceptions=False)
    return await asyncio.to_thread(runner.invoke, main, list(map(str, arguments)))


@asynccontextmanager
async def server_process(*arguments):
    """A command that listens, as a real process. Yields it with its URL."""
    command = [sys.executable, "-m", "versus_proxy", *map(str, arguments), "--port", "0"]
    process = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
    try:
        yield process, re.search(r"url=(\S+)", (await process.stderr.readline()).decode())[1]
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()
