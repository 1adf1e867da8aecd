"""Every setting, with its default."""

from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from platformdirs import user_state_path
from pydantic import BaseModel, ConfigDict, Field, model_validator
from yarl import URL

from versus_proxy.chat import Json
from versus_proxy.settings.values import Folder, Names, Size, Upstream


@lru_cache(maxsize=4096)
def matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), glob.lower()) for glob in globs)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(name.lower(), list(known), n=1, cutoff=0)
    return f"unknown {kind} {name!r}; " + (f"did you mean {nearest[0]!r}?" if nearest else "none is defined")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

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


class Policy(Section):
    """How chats are guarded."""

    on_overflow: Literal["trim", "refuse", "observe"] = "trim"
    reserve: Size | None = None
    image_tokens: Size = 2048
    keep_results: Names = (
        *("*get_phase_state", "*get_phase_guidance", "*get_decisions"),
        *("*todowrite", "*todoread", "*todo_write", "*todo_list", "*write_todos", "*update_plan"),
    )
    keep_arguments: Names = ("*record_decision",)
    stop_loops: bool = True
    steady_vscode: bool = True


class ModelSettings(Section):
    context_length: Size | None = None
    tokenizer: str | None = None
    image_tokens: Size | None = None


class Settings(Policy):
    upstream: Upstream = "http://127.0.0.1:11434"
    host: str = "127.0.0.1"
    port: int = Field(11435, ge=0, le=65535)
    context_length: Size | None = None
    allowed_hosts: Names = ()
    allowed_origins: Names = ()
    log_format: Literal["text", "json"] = "text"
    state_dir: Folder = Field(default_factory=lambda: user_state_path("versus-proxy", appauthor=False))
    models: dict[str, ModelSettings] = {}

    @property
    def upstream_address(self) -> str:
        """The upstream without its credentials, fit to print."""
        return str(URL(self.upstream).with_user(None))

    def for_model(self, name: str) -> ModelSettings:
        """Every section whose glob matches, later ones winning."""
        merged: Json = {}
        for glob, section in self.models.items():
            if matches(name, (glob, f"{glob}:latest")):
                merged |= section.model_dump(exclude_unset=True)
        return ModelSettings.model_construct(None, **merged)
