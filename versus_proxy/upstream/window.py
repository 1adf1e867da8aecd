"""A window, and where it comes from."""

from dataclasses import dataclass
from typing import Literal

ASSUMED_WINDOW = 32768

Source = Literal[
    "request", "model setting", "Modelfile", "context-length", "loaded", "server default", "assumed", "slot"
]


@dataclass(frozen=True, slots=True)
class Window:
    """How many tokens the prompt and the reply have together, and what set that."""

    tokens: int
    source: Source

    @property
    def ours(self) -> bool:
        """Ollama only knows of this window if we send it."""
        return self.source in ("model setting", "context-length", "loaded")

    @property
    def servers(self) -> bool:
        return self.source in ("server default", "assumed")
