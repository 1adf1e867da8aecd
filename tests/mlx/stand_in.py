"""Ollama as it runs a model on MLX, which needs a Mac. It was written after the source, and a real runner on a CPU.

It serves no vocabulary, never reloads for options, never clips a prompt, and ignores stop sequences.
"""

import hashlib
import json

from aiohttp import web
from tokenizers import Tokenizer

from tests.upstreams import Upstream, last, piece, streamed

TRAINED = 262144
LAYER = "application/vnd.ollama.image.json"


def chatml(body):
    lines = [f"<|im_start|>system\n{json.dumps(body['tools'])}<|im_end|>"] if body.get("tools") else []
    for message in body["messages"]:
        calls = "".join(
            f"<tool_call>{json.dumps(call['function'])}</tool_call>" for call in message.get("tool_calls", ())
        )
        lines.append(f"<|im_start|>{message['role']}\n{message.get('content', '')}{calls}<|im_end|>")
    return "\n".join([*lines, "<|im_start|>assistant\n"])


class Store:
    """Ollama's folder of models."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, place, data):
        (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / place).write_bytes(data)
        return hashlib.sha256(data).hexdigest()

    def blob(self, data):
        return self.write(f"blobs/sha256-{hashlib.sha256(data).hexdigest()}", data)

    def manifest(self, tokenizer, **config):
        files = {"tokenizer.json": tokenizer.read_bytes(), "tokenizer_config.json": json.dumps(config).encode()}
        layers = [
            {"mediaType": LAYER, "digest": f"sha256:{self.blob(data)}", "name": name} for name, data in files.items()
        ]
        return json.dumps({"schemaVersion": 2, "layers": layers}, separators=(",", ":")).encode()


class MlxOllama(Upstream):
    def __init__(self, tokenizer, digest="0" * 64, name="mac:latest", default=32768):
        super().__init__()
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        self.default = default
        self.tags = [{"name": name, "digest": digest, "details": {"format": "safetensors"}}]
        self.show = {
            "details": {"format": "safetensors"},
            "model_info": {"general.architecture": "mac", "mac.context_length": TRAINED},
            "capabilities": ["completion", "tools", "thinking"],
        }
        # The window of each loaded model.
        self.loaded = {}
        self.pieces = [piece("Hi")]
        self.prompts = []

    def count(self, text):
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    async def answer(self, request, raw, body):
        running = [
            tag | {"context_length": self.loaded[tag["name"]]} for tag in self.tags if tag["name"] in self.loaded
        ]
        answers = {
            "/api/version": {"version": "0.40.0"},
            "/api/tags": {"models": self.tags},
            "/api/ps": {"models": running},
            "/api/show": self.show,
        }
        if request.path in answers:
            return web.json_response(answers[request.path])
        name = body["model"] if ":" in body["model"] else f"{body['model']}:latest"
        self.loaded.setdefault(name, body.get("options", {}).get("num_ctx", self.default))
        if not body.get("messages"):
            return web.json_response(last(reason="load"))
        prompt = chatml(body)
        if body.get("_debug_render_only"):
            return web.json_response({"_debug_info": {"rendered_template": prompt}})
        self.prompts.append(prompt)
        return await streamed(request, *self.pieces, last(self.count(prompt)))
