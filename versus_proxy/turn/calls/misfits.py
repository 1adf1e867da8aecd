"""What a check of a call's arguments finds."""

from dataclasses import dataclass

from versus_proxy.chat import Json
from versus_proxy.chat.repairs import MendKind


@dataclass(frozen=True, slots=True)
class Misfit:
    """One way in which arguments don't fit."""

    description: str
    missing: bool
    # Whether no tool could make use of the call. Many put up with a null, an extra argument or a value out of range.
    grave: bool


@dataclass(frozen=True, slots=True)
class Checked:
    arguments: Json
    mends: list[MendKind]
    misfits: list[Misfit]
