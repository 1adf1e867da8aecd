"""What llama-server says of a model, in the forms of Ollama's `/api/tags` and `/api/show`."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from versus_proxy.chat import Json, to_json

# The server doesn't name the model's own.
ARCHITECTURE = "gguf"


def is_loaded(entry: Json) -> bool:
    """Only a router gives a status."""
    return entry.get("status", {}).get("value", "loaded") in ("loaded", "sleeping")


@dataclass(frozen=True, slots=True)
class Listed:
    """One entry of `/v1/models`, and its `/props`, which are empty until the model is loaded."""

    entry: Json
    props: Json

    @property
    def meta(self) -> Json:
        return self.entry.get("meta") or {}

    @property
    def slot(self) -> int | None:
        """Until it is loaded, the flags that a router will start it with are all that there is to go by."""
        if self.props:
            return int(self.props["default_generation_settings"]["n_ctx"])
        flags = dict(pairwise([*self.entry["status"].get("args", ()), ""]))
        slots = 1 if "--kv-unified" in flags else max(1, int(flags.get("--parallel", 1)))
        return int(flags.get("--ctx-size", 0)) // slots or None

    def tag(self) -> Json:
        facts = [self.entry["id"], self.slot, self.meta, self.props.get("model_path"), self.props.get("chat_template")]
        return {
            "name": self.entry["id"],
            "model": self.entry["id"],
            "modified_at": datetime.fromtimestamp(self.entry.get("created", 0), UTC).isoformat(),
            "digest": hashlib.sha256(to_json(facts)).hexdigest(),
            "details": {"format": "gguf", "family": ARCHITECTURE, "parameter_size": "", "quantization_level": ""},
            "context_length": self.slot,
        }

    def show(self, tokens: list[str]) -> Json:
        info = {
            "general.architecture": ARCHITECTURE,
            "general.basename": self.entry["id"],
            f"{ARCHITECTURE}.context_length": max(self.meta.get("n_ctx_train", 0), self.slot or 0),
            "tokenizer.ggml.model": "pieces",
            "tokenizer.ggml.tokens": tokens,
        }
        return {
            "modelfile": f"FROM {self.props.get('model_path', self.entry['id'])} {self.meta.get('size', '')}",
            "template": self.props.get("chat_template", ""),
            "details": self.tag()["details"],
            "model_info": info,
            "capabilities": self._capabilities(),
            "slot_length": self.slot,
            "speaks_openai": True,
        }

    def _capabilities(self) -> list[str]:
        modalities = self.props.get("modalities", {})
        inputs = self.entry.get("architecture", {}).get("input_modalities", ())
        template = self.props.get("chat_template", "")
        abilities = {
            "completion": True,
            "tools": self.props.get("chat_template_caps", {}).get("supports_tools", True),
            "thinking": "think" in template or "reasoning" in template,
            "vision": modalities.get("vision") or "image" in inputs,
            "audio": modalities.get("audio"),
        }
        return [name for name, has_it in abilities.items() if has_it]
