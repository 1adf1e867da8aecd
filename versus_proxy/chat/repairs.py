"""The record of something that we mended in a history or a reply."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Repair:
    """One mend. It holds no text of a prompt or a reply."""

    kind: str
    tool: str = ""
