"""What a model's metadata says about its cache."""

from dataclasses import dataclass
from typing import Any

from versus_proxy.chat import Json

# Ollama's default cache is f16.
BYTES_PER_VALUE = 2
# Families that don't state their pattern: one layer in this many sees the whole context.
FULL_LAYER_EVERY = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gptoss": 2, "gpt-oss": 2, "cohere2": 4, "olmo3": 4}
PER_LAYER_KEYS = ("attention.head_count", "attention.head_count_kv", "attention.sliding_window_pattern")


@dataclass(frozen=True, slots=True)
class Architecture:
    info: Json

    @property
    def name(self) -> str:
        return str(self.info.get("general.architecture"))

    @property
    def needs_verbose(self) -> bool:
        """A plain show leaves lists out."""
        return any(self.info.get(f"{self.name}.{key}", 0) in (None, []) for key in PER_LAYER_KEYS)

    def kv_bytes(self, tokens: int) -> int | None:
        """Only layers with full attention grow with the context."""
        layers, heads = self._get("block_count"), self._get("attention.head_count")
        if not (layers and heads):
            return None
        usual = (self._get("embedding_length") or 0) // (max(heads) if isinstance(heads, list) else heads)
        width = (self._get("attention.key_length") or usual) + (self._get("attention.value_length") or usual)
        kv_heads = self._get("attention.head_count_kv") or heads
        if latent := self._get("attention.kv_lora_rank"):
            kv_heads, width = 1, latent + (self._get("rope.dimension_count") or 0)
        per_layer = kv_heads if isinstance(kv_heads, list) else [kv_heads] * layers
        own = per_layer[: layers - (self._get("attention.shared_kv_layers") or 0)]
        return int(sum(count for at, count in enumerate(own) if self._is_full(at)) * width * BYTES_PER_VALUE * tokens)

    def _is_full(self, layer: int) -> bool:
        pattern = self._get("attention.sliding_window_pattern")
        if isinstance(pattern, list) and pattern:
            return not pattern[layer % len(pattern)]
        every = self._get("full_attention_interval") or pattern or FULL_LAYER_EVERY.get(self.name, 1)
        return bool((layer + 1) % every == 0)

    def _get(self, key: str) -> Any:
        return self.info.get(f"{self.name}.{key}")
