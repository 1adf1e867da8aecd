"""A table of the settings file, which names the nearest valid key when it meets a wrong one."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import BaseModel, ConfigDict, model_validator

from versus_proxy.chat import Json


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(name.lower(), list(known), n=1, cutoff=0)
    advice = f"did you mean {nearest[0]!r}?" if nearest else "none is defined"
    return f"unknown {kind} {name!r}; {advice}"


def with_underscores(values: Json) -> Json:
    """People copy keys from the flags, dashes and all."""
    renamed: Json = {}
    for key, value in values.items():
        name = key.replace("-", "_")
        if name in renamed:
            raise ValueError(f"{name} is set twice, spelt with dashes and with underscores")
        renamed[name] = value
    return renamed


class UnknownKeyError(ValueError):
    def __init__(self, key: str, known: Iterable[str]) -> None:
        super().__init__(unknown("key", key, known))
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        values = with_underscores(values)
        for key in values:
            if key not in cls.model_fields:
                raise UnknownKeyError(key, cls.model_fields)
        return values
