"""What the benchmarks share: a real Ollama, and the proxy as a process of its own."""

import json
import os
import secrets
import shutil
import socket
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

# LiteLLM starts only with a key. The others ignore it.
KEY = f"sk-{secrets.token_hex(32)}"


@dataclass(frozen=True)
class Server:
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
def proxy(upstream: str, *flags: str, repair: bool = True) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder) / "config.toml").write_text(f"state_dir = '{folder}'\nrepair = {json.dumps(repair)}")
        command = [
            sys.executable,
            "-m",
            "versus_proxy",
            "serve",
            f"--upstream={upstream}",
            f"--config={config}",
            *flags,
        ]
        with server_from(command, {}) as server:
            yield server


@contextmanager
def litellm(upstream: str, model: str) -> Iterator[Server | None]:
    if not shutil.which("litellm"):
        yield None
        return
    command = ["litellm", f"--model=ollama_chat/{model}", f"--alias={model}", f"--api_base={upstream}"]
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False", "OLLAMA_API_BASE": upstream}
    with server_from([*command, "--host=127.0.0.1"], offline | {"LITELLM_MASTER_KEY": KEY}) as server:
        yield server


@contextmanager
def server_from(command: list[str], variables: dict[str, str]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
        env, started = {"PATH": os.environ["PATH"], "HOME": home} | variables, time.perf_counter()
        with subprocess.Popen([*command, f"--port={address[1]}"], env=env, stdout=log, stderr=log) as process:
            try:
                while not _is_listening(address):
                    if process.poll() is not None:
                        log.seek(0)
                        sys.exit(log.read())
                    time.sleep(0.005)
                yield Server(
                    f"http://127.0.0.1:{address[1]}", psutil.Process(process.pid), time.perf_counter() - started
                )
            finally:
                process.terminate()


def _is_listening(address: tuple[str, int]) -> bool:
    with socket.socket() as knock:
        return knock.connect_ex(address) == 0


def client() -> aiohttp.ClientSession:
    headers, timeout = {"Authorization": f"Bearer {KEY}"}, aiohttp.ClientTimeout(total=1800)
    return aiohttp.ClientSession(headers=headers, timeout=timeout, raise_for_status=True)


async def timed(session: aiohttp.ClientSession, url: str, body: Json) -> tuple[float, Json]:
    data = aiohttp.BytesPayload(to_json(body), content_type="application/json")
    started = time.perf_counter()
    async with session.post(url, data=data) as response:
        reply = await response.read()
        return time.perf_counter() - started, json.loads(reply.splitlines()[-1])


def show(work: str, result: str) -> None:
    print(f"{work:<52}{result}", flush=True)
