"""The state folder: facts that outlive the process."""

from pathlib import Path

from structlog.typing import FilteringBoundLogger

from versus_proxy.state.format import CommandUses, PlantedHeads, ServerDefault, StoredCorrections, Verdict
from versus_proxy.state.store import Store

__all__ = ["StateFolder"]


class StateFolder:
    """One store for each kind of fact."""

    def __init__(self, folder: Path, log: FilteringBoundLogger) -> None:
        # By Ollama's address.
        self.windows = Store(folder / "windows", ServerDefault, log)
        # By digest, Ollama version and tokenizer setting.
        self.corrections = Store(folder / "corrections", StoredCorrections, log)
        # By Ollama's address and the model's weights.
        self.checkpoints = Store(folder / "checkpoints", PlantedHeads, log)
        self.commands = Store(folder / "commands", CommandUses, log)
        # By digest, so that a re-pulled model counts as unprobed.
        self.verdicts = Store(folder / "verdicts", Verdict, log)
