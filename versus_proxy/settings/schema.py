"""Every setting, with its default."""

from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from platformdirs import user_state_path
from pydantic import Field, SecretStr, ValidationInfo, field_validator
from yarl import URL

from versus_proxy.chat import Json, ProxyError
from versus_proxy.settings.call_rules import CallRule
from versus_proxy.settings.keeping import Keeping
from versus_proxy.settings.options import OptionNames, Samplers
from versus_proxy.settings.profiles import BUILT_IN
from versus_proxy.settings.section import unknown
from versus_proxy.settings.values import (
    Folder,
    FolderLimit,
    FolderOrOff,
    Names,
    Patterns,
    Size,
    SizeOrOff,
    Text,
    TokenizerName,
    Upstream,
)


@lru_cache(maxsize=4096)
def matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), glob.lower()) for glob in globs)


class Policy(Keeping):
    """How chats are guarded. A profile can set any of these."""

    on_overflow: Literal["trim", "refuse", "observe"] = "trim"
    reserve: Size | None = None
    image_tokens: Size | None = None
    allow_tools: Names = ()
    deny_tools: Names = ()
    description_limit: SizeOrOff = None
    stop_loops: bool = True
    thinking_budget: SizeOrOff = None
    steady_vscode: bool = False
    repair: bool = True
    call_rules: tuple[CallRule, ...] = ()
    shrink_tools: bool = True
    client_window: SizeOrOff = None
    show_trained_length: bool = False

    @field_validator("call_rules", "keep_resets", mode="before")
    @classmethod
    def _tables_are_a_list(cls, tables: object, info: ValidationInfo) -> object:
        if isinstance(tables, dict | str):
            raise ValueError(f"write each one in the settings file, under [[{info.field_name}]] with two brackets")
        return tables


class ModelSettings(Samplers):
    context_length: Size | None = None
    tokenizer: TokenizerName | None = None
    image_tokens: Size | None = None
    drop_options: OptionNames = ()

    @property
    def samplers(self) -> Json:
        values = {name: getattr(self, name) for name in Samplers.model_fields}
        return {name: value for name, value in values.items() if value is not None}


_NO_SECTION = ModelSettings.model_construct()


class Settings(Policy):
    upstream: Upstream = "http://127.0.0.1:11434"
    host: Text = "127.0.0.1"
    port: int = Field(11435, ge=0, le=65535)
    context_length: Size | None = None
    allowed_hosts: Names = ()
    allowed_origins: Names = ()
    log_format: Literal["text", "json"] = "text"
    state_dir: Folder = Field(default_factory=lambda: user_state_path("versus-proxy", appauthor=False))
    record: FolderOrOff = None
    record_limit: FolderLimit = None
    record_masks: Patterns = ()
    api_key: SecretStr | None = None
    models: dict[str, ModelSettings] = Field(default_factory=dict)
    profiles: dict[str, Policy] = Field(default_factory=dict)

    @property
    def upstream_address(self) -> str:
        """The upstream without its credentials, fit to print."""
        return str(URL(self.upstream).with_user(None))

    def for_profile(self, name: str | None) -> "Settings":
        if name is None:
            return self
        for known, profile in self.profiles.items():
            if known.lower() == name.lower():
                return self.model_copy(update={key: getattr(profile, key) for key in profile.model_fields_set})
        if name.lower() in BUILT_IN:
            return self.model_copy(update=BUILT_IN[name.lower()])
        raise ProxyError(unknown("profile", name, [*self.profiles, *BUILT_IN]), 404, "unknown_profile")

    def for_model(self, name: str) -> ModelSettings:
        """Every section whose glob matches, later ones winning."""
        merged: Json = {}
        for glob, section in self.models.items():
            if matches(name, (glob, f"{glob}:latest")):
                merged |= section.model_dump(exclude_unset=True)
        return ModelSettings.model_construct(None, **merged) if merged else _NO_SECTION
