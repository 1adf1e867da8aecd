"""Every setting, with its default.

To add one: give `Policy` a field if a profile may set it, or else `Settings`, and list it in docs/settings.md. It then
has a key in the file and a VERSUS_* variable. A flag is optional, and goes in `cli/options.py`.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Literal, Self

from platformdirs import user_state_path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)
from yarl import URL

from versus_proxy.chat import Json, ProxyError
from versus_proxy.settings.values import (
    Folder,
    FolderLimit,
    FolderOrOff,
    Names,
    Pattern,
    Patterns,
    Size,
    SizeOrOff,
    Text,
    TokenizerName,
    Upstream,
    is_found,
)

MANAGED_PROFILE = "managed"
MONITOR_PROFILE = "monitor"
STRICT_PROFILE = "strict"

# Large enough that a client seldom compacts, and no more than today's models are trained for.
MANAGED_WINDOW = 262144

BUILT_IN: dict[str, Json] = {
    MANAGED_PROFILE: {"client_window": MANAGED_WINDOW},
    MONITOR_PROFILE: {"client_window": None, "show_trained_length": True},
    STRICT_PROFILE: {"on_overflow": "refuse"},
}


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(name.lower(), list(known), n=1, cutoff=0)
    advice = f"did you mean {nearest[0]!r}?" if nearest else "none is defined"
    return f"unknown {kind} {name!r}; {advice}"


def with_underscores(values: Json) -> Json:
    """Accept keys with dashes too, since people copy them from the flags."""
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


class Samplers(Section):
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    num_predict: Size | None = None
    stop: Annotated[list[str], BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop)] | None = None


RUNNER_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread", "draft_num_predict")
OPTION_NAMES = (*Samplers.model_fields, "num_keep", *RUNNER_OPTIONS)


def _known_options(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in OPTION_NAMES:
            raise ValueError(unknown("option", name, OPTION_NAMES))
    return names


OptionNames = Annotated[Names, AfterValidator(_known_options)]


class CallRule(Section):
    tools: Annotated[Names, Field(min_length=1)] = ("*",)
    pattern: Pattern
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    # With these, the rule applies only while the newest result of one of those tools matches.
    while_tools: Names = ()
    while_pattern: Pattern | None = None

    @model_validator(mode="after")
    def _condition_is_whole(self) -> Self:
        if bool(self.while_tools) != (self.while_pattern is not None):
            raise ValueError("while_tools and while_pattern go together; set both or neither")
        return self


class Reset(Section):
    """A call after which some kept results are out of date. The call is kept in their place."""

    tools: Names
    # Both are searched for in the call's result, to tell success from failure.
    pattern: Pattern = ""
    unless: Pattern | None = None
    releases: Names

    def succeeded(self, result: str) -> bool:
        failed = self.unless is not None and is_found(self.unless, result)
        return not failed and is_found(self.pattern, result)


class Keeping(Section):
    keep_results: Names = (
        *("*get_phase_state", "*get_phase_guidance", "*get_decisions"),
        *("*todowrite", "*todoread", "*todo_write", "*todo_list", "*write_todos", "*update_plan"),
    )
    keep_arguments: Names = ("*record_decision", "*update_project_spec", "*record_activated_lenses")
    keep_answers: Names = (
        *("*ask_user", "*ask_user_question", "*askuserquestion", "*ask_followup_question", "*request_user_input"),
        *("*ask_question", "*ask_questions", "*askquestion", "*askquestions", "question"),
    )
    keep_resets: tuple[Reset, ...] = (
        Reset(
            tools=("*advance_phase",),
            pattern="currentPhase",
            # A result may be JSON inside a JSON string, with its quotes escaped.
            unless=r'"success\W+false|"error\\?":\s*\\?"\pL',
            releases=("*get_phase_state", "*get_phase_guidance"),
        ),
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

    @property
    def mends(self) -> bool:
        """True if histories and replies are to be repaired."""
        return self.repair and self.on_overflow != "observe"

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
    show_prompts: bool = False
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
        """Merge every section whose glob matches the model. Later sections win."""
        merged: Json = {}
        for glob, section in self.models.items():
            if matches(name, (glob, f"{glob}:latest")):
                merged |= section.model_dump(exclude_unset=True)
        return ModelSettings.model_construct(None, **merged) if merged else _NO_SECTION
