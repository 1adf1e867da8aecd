"""llama.cpp's server on loopback, with the lab's models under real Jinja templates."""

import json
import os
import shutil
import socket
import time
import urllib.request
from contextlib import suppress

import psutil

from tests.lab.models import MODELS, OPTIONAL_MODELS, QWEN35, THOUGHT, Recipe, call, template_file

JSON_CALL = '<tool_call>\n{"name": "read_file", "arguments": {"path": "README.md"}}\n</tool_call>'
GEMMA_CALL = ("<|tool_call>", 'call:read_file{path:<|"|>README.md<|"|>}', "<tool_call|>")
MISTRAL_CALL = ("[TOOL_CALLS]", '[{"name": "read_file", "arguments": {"path": "README.md"}, "id": "a1b2c3d4e"}]')
# Like Qwen3.8's, it takes three efforts and rejects any other.
THREE_EFFORTS = """{% set effort = reasoning_effort | default('medium') %}
{% if effort not in ('low', 'medium', 'xhigh') %}{{ raise_exception('No such effort') }}{% endif %}
Effort: {{ effort }}.{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"""
# Each with the name of its template, unless it has one of its own.
FAMILIES = {
    "qwen3": (Recipe(script=("<think>\nIt comes first.\n</think>\n\n", JSON_CALL)), "Qwen-Qwen3-0.6B"),
    "botcher": (Recipe(script=("</tool_response>\n", JSON_CALL.removeprefix("<tool_call>\n"))), "Qwen-Qwen3-0.6B"),
    "commander": (Recipe(script=(THOUGHT, *call("Bash", command="shuf part1.py"))), "Qwen3.5-4B"),
    "ponderer": (Recipe(script=(" maybe so", " or else not"), loop=True), "Qwen3.5-4B"),
    "striver": (Recipe(script=("Hello th", "ere."), jinja=THREE_EFFORTS), None),
    "gemma2": (Recipe("llama-spm"), "google-gemma-2-2b-it"),
    "gemma4": (Recipe(script=GEMMA_CALL), "google-gemma-4-31B-it"),
    "mistral": (Recipe(script=MISTRAL_CALL), "mistralai-Mistral-Nemo-Instruct-2407"),
}


def find_binary():
    return os.environ.get("VERSUS_TEST_LLAMA_SERVER") or shutil.which("llama-server")


def flags_for(name):
    """The files of one of the lab's models, with the Jinja template that is nearest to its Modelfile."""
    if name in FAMILIES:
        recipe, template = FAMILIES[name]
    else:
        recipe = (MODELS | OPTIONAL_MODELS)[name]
        template = "Qwen3.5-4B" if recipe.modelfile == QWEN35 else "Qwen-Qwen2.5-7B-Instruct"
    flags = {"model": recipe.weights(), "chat-template-file": template and template_file(template)}
    return {flag: path for flag, path in (flags | {"mmproj": recipe.projector()}).items() if path}


class LabLlamaServer:
    def __init__(self, binary, home, *flags, key=None, window=4096):
        self.binary, self.home = binary, home
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
        # More threads than free cores makes a model this small a hundred times slower.
        command = [binary, "--port", port, "--ctx-size", window, "--threads", 1, "--offline", *flags]
        command += ["--api-key", key] if key else []
        with (home / "llama-server.log").open("a") as log:
            self._process = psutil.Popen(list(map(str, command)), env={"HOME": str(home)}, stdout=log, stderr=log)
        for _ in range(600):
            with suppress(OSError):
                self.call("/health")
                return
            time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"llama-server did not start; see {home / 'llama-server.log'}")

    @classmethod
    def single(cls, binary, home, name, *flags, **more):
        files = [word for flag, path in flags_for(name).items() for word in (f"--{flag}", path)]
        return cls(binary, home, *files, "--alias", name, *flags, **more)

    @classmethod
    def router(cls, binary, home, names=(*MODELS, *FAMILIES), **more):
        lines = []
        for name in names:
            lines += [f"[{name}]", *(f"{flag} = {path}" for flag, path in flags_for(name).items())]
        (home / "models.ini").write_text("\n".join(lines) + "\n")
        return cls(binary, home, "--models-preset", home / "models.ini", "--models-max", 0, **more)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def needs(self, version, to):
        """It does all that any Ollama does."""

    def kill(self):
        if self._process.poll() is None:
            for process in [self._process, *self._process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()

    def call(self, path, body=None):
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), self._headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as response:
            return json.loads(response.read())
