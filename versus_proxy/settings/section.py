"""A table of the settings file, which names the nearest valid key when it meets a wrong one."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import BaseModel, ConfigDict, model_validator


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(name.lower(), list(known), n=1, cutoff=0)
    return f"unknown {kind} {name!r}; " + (f"did you mean {nearest[0]!r}?" if nearest else "none is defined")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        # People copy keys from the flags, dashes and all.
        values = {key.replace("-", "_"): value for key, value in values.items()}
        for key in values.keys() - cls.model_fields.keys():
            raise ValueError(unknown("key", key, cls.model_fields))
        return values
