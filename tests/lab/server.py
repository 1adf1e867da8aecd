"""One Ollama process on loopback, with a home of its own."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import psutil
import pytest

from tests.lab.models import CACHE, MODELS, OLDEST_OLLAMA, OPTIONAL_MODELS


def find_binary():
    return os.environ.get("VERSUS_TEST_OLLAMA") or shutil.which("ollama")


class LabOllama:
    def __init__(self, binary, home, context_length=4096):
        self.binary, self.home = binary, home
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.url = f"http://127.0.0.1:{free.getsockname()[1]}"
        self._made = set()
        self.restart(context_length)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def restart(self, context_length=4096, traced=False):
        self.kill()
        self.environ = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")} | {
            "HOME": str(self.home),
            "OLLAMA_HOST": self.url,
            "OLLAMA_MODELS": str(self.home / "models"),
            "OLLAMA_CONTEXT_LENGTH": str(context_length),
            "OLLAMA_MAX_LOADED_MODELS": "8",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",
            # Only the log shows the prompt of a request to the Responses and Anthropic routes.
            "OLLAMA_DEBUG": "2" if traced else "0",
        }
        with (self.home / "ollama.log").open("a") as log:
            self._process = psutil.Popen([self.binary, "serve"], env=self.environ, stdout=log, stderr=log)
        for _ in range(600):
            with suppress(OSError):
                self.version_name = self.call("/api/version")["version"]
                self.version = tuple(map(int, re.findall(r"\d+", self.version_name)[:3]))
                return
            time.sleep(0.05)
        raise RuntimeError(f"Ollama did not start; see {self.home / 'ollama.log'}")

    def kill(self):
        if (server := getattr(self, "_process", None)) and server.poll() is None:
            for process in [server, *server.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            server.wait()

    def call(self, path, body=None, method=None):
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as response:
            return json.loads(response.read() or "{}")

    def traced_prompts(self):
        """The prompts that a traced server has run. Versions with llama-server don't log them."""
        log = (self.home / "ollama.log").read_text(errors="replace")
        return re.findall(r'level=TRACE .* msg="completion request" prompt=(".*")', log)

    def tokens_read(self):
        """For each generation so far, the prompt's tokens that weren't in the cache. Only llama-server logs them."""
        log = (self.home / "ollama.log").read_text(errors="replace")
        return list(map(int, re.findall(r"prompt eval time = +[\d.]+ ms / +(\d+) tokens", log)))

    def stock(self):
        for name in MODELS:
            self.require(name)
        return self

    def needs(self, version, to):
        if self.version < version:
            pytest.skip(f"Ollama {self.version_name} can't {to}")

    def require(self, name):
        self.needs(OLDEST_OLLAMA.get(name, ()), f"run {name}")
        if name not in self._made:
            self.add(name, (MODELS | OPTIONAL_MODELS)[name])

    def add(self, name, recipe):
        modelfile = recipe.modelfile if self.version >= (0, 17) else recipe.modelfile.replace("qwen3.5", "qwen3-coder")
        modelfile += f"FROM {recipe.projector()}\n" if recipe.sees else ""
        # More threads than free cores makes a model this small a hundred times slower.
        self.add_file(name, recipe.weights(), f"{modelfile}PARAMETER num_thread 1\n")

    def add_file(self, name, path, modelfile=""):
        (self.home / "Modelfile").write_text(f"FROM {path}\n{modelfile}")
        command = [self.binary, "create", name, "-f", self.home / "Modelfile"]
        made = subprocess.run(command, env=self.environ, cwd=CACHE, capture_output=True, text=True, check=False)
        if made.returncode:
            raise RuntimeError(f"Ollama can't create {name}: {made.stderr[-300:]}")
        self._made.add(name)

    def create(self, name, base, **fields):
        self.call("/api/create", {"model": name, "from": base, "stream": False, **fields})

    def delete(self, name):
        self.call("/api/delete", {"model": name}, "DELETE")
