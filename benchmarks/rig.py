"""What the benchmarks share: a real Ollama, and the proxy as a process of its own."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil

from tests.lab.server import LabOllama, find_binary
from versus_proxy.chat import Json, to_json


@dataclass(frozen=True)
class ProxyProcess:
    url: str
    process: psutil.Process
    start_seconds: float

    @property
    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6


@contextmanager
def lab(window: int, *models: str) -> Iterator[LabOllama]:
    if not (binary := find_binary()):
        sys.exit("no ollama on PATH, and VERSUS_TEST_OLLAMA names none")
    with tempfile.TemporaryDirectory() as home, LabOllama(binary, Path(home), window) as ollama:
        for model in models:
            ollama.require(model)
        yield ollama


@contextmanager
def proxy(upstream: str, *flags: str) -> Iterator[ProxyProcess]:
    with tempfile.TemporaryDirectory() as folder:
        log, config = Path(folder) / "log", Path(folder) / "config.toml"
        config.write_text(f"state_dir = '{folder}'")
        command = [sys.executable, "-m", "versus_proxy", "serve", "--port=0", f"--upstream={upstream}", *flags]
        started = time.perf_counter()
        with log.open("w") as output, subprocess.Popen([*command, f"--config={config}"], stderr=output) as process:
            try:
                while not (listening := re.search(r"url=(\S+) ", log.read_text())):
                    if process.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.005)
                yield ProxyProcess(listening[1], psutil.Process(process.pid), time.perf_counter() - started)
            finally:
                process.terminate()


def client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=1800), raise_for_status=True)


async def timed(session: aiohttp.ClientSession, url: str, body: Json) -> tuple[float, Json]:
    data = aiohttp.BytesPayload(to_json(body), content_type="application/json")
    started = time.perf_counter()
    async with session.post(url, data=data) as response:
        await response.read()
        return time.perf_counter() - started, await response.json()
