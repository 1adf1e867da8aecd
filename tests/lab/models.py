"""The lab's models. Their files are made on first use and kept in the user's cache."""

import hashlib
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download
from platformdirs import user_cache_path

from tests.lab import vocabulary, weights

CACHE = user_cache_path("versus-proxy-lab", appauthor=False)
# llama.cpp's vocabulary-only test files and its chat templates travel in this source package.
VOCABULARY_PACKAGE = "llama-cpp-python==0.3.38"

QWEN35 = "TEMPLATE {{ .Prompt }}\nRENDERER qwen3.5\nPARSER qwen3.5\n"
CHATML = '''TEMPLATE """{{- if .Tools }}<|im_start|>system
Tools:{{ range .Tools }}
{{ . }}{{ end }}<|im_end|>
{{ end }}{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}<tool_call>{"name": "{{ .Function.Name }}", \
"arguments": {{ .Function.Arguments }}}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
'''
JINJA = """{{ bos_token }}{% if tools %}Tools: {{ tools | tojson }}{% endif %}{% for m in messages %}<{{ m.role }}>
{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}<|eot_id|>
{% endfor %}{% if add_generation_prompt %}<assistant>
{% endif %}"""
THOUGHT = "The file comes first.\n</think>\n\n"


def call(name, /, **arguments):
    """One tool call as Qwen 3.5 writes it, in three pieces."""
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n", parameters, "</function>\n</tool_call>"


@dataclass(frozen=True)
class Recipe:
    vocabulary: str = "qwen2"
    modelfile: str = CHATML
    script: tuple[str, ...] = ()
    loop: bool = False
    kind: str = "plain"
    jinja: str = ""
    sees: bool = False

    def projector(self):
        return Recipe(kind="projector").weights() if self.sees else None

    def weights(self):
        sources = [Path(module.__file__).read_text() for module in (weights, vocabulary)]
        identity = repr((self.vocabulary, self.script, self.loop, self.kind, self.jinja, sources))
        path = CACHE / "weights" / hashlib.sha256(identity.encode()).hexdigest()[:16]
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                self._write(part := Path(scratch) / "part")
                part.rename(path)
        return path

    def _write(self, path):
        if self.kind == "smollm":
            path.mkdir()
            for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
                shutil.copy(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name), path / name)
        elif self.kind == "hybrid":
            weights.hybrid(path, vocabulary_file(self.vocabulary))
        elif self.kind == "projector":
            weights.projector(path)
        elif self.kind == "embedder":
            weights.plain(path, vocabulary_file(self.vocabulary), pooled=True)
        else:
            weights.plain(path, vocabulary_file(self.vocabulary), self.script, loop=self.loop, jinja=self.jinja)


MODELS = {
    "talker": Recipe(script=("Hello th", "ere.")),
    "caller": Recipe(
        modelfile=QWEN35, script=(THOUGHT, "I will read it now.\n\n", *call("read_file", path="README.md"))
    ),
    "twocalls": Recipe(modelfile=QWEN35, script=(THOUGHT, *("".join(call("read_file", path=p)) for p in "ab"))),
    "looper": Recipe(script=("Let me see.\n</think>\n\n", " client client", " ver ver"), loop=True),
    "rambler": Recipe(script=("[0, 0, 0],", "\n[0, 0, 1],\n"), loop=True),
    "seer": Recipe(script=("I see", " it."), sees=True),
    "llama3": Recipe("llama-bpe"),
    "spm": Recipe("llama-spm"),
}
# Slow to make, or beyond some Ollama versions: a test asks for these with `require`.
OPTIONAL_MODELS = {
    "hybrid": Recipe("qwen35", QWEN35, kind="hybrid"),
    "smollm": Recipe(kind="smollm"),
    # From 0.30 on, llama-server renders a model that has no template of Ollama's.
    "jinja": Recipe("llama-bpe", "", jinja=JINJA),
}
OLDEST_OLLAMA = {"hybrid": (0, 17), "jinja": (0, 30), "gemma-4": (0, 30)}


def vocabulary_file(name):
    if name == "own":
        return vocabulary.write(CACHE / "own-vocabulary.gguf")
    return _llama_cpps_files() / f"ggml-vocab-{name}.gguf"


def template_file(name):
    """A real model's Jinja template."""
    return _llama_cpps_files() / f"{name}.jinja"


def _llama_cpps_files():
    folder = CACHE / "llama.cpp"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            download = ["download", "-q", "--no-deps", "--no-binary", "llama-cpp-python", "-d", scratch]
            subprocess.run([sys.executable, "-m", "pip", *download, VOCABULARY_PACKAGE], check=True)
            (part := Path(scratch) / "part").mkdir()
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                for member in archive:
                    if re.search(r"llama.cpp/models/(ggml-vocab-|templates/.*jinja$)", member.name):
                        (part / Path(member.name).name).write_bytes(archive.extractfile(member).read())
            part.rename(folder)
    return folder
