"""Combines flags, then VERSUS_* variables, then the TOML file."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_config_path
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from versus_proxy.chat import Json
from versus_proxy.settings.schema import Settings, UnknownKeyError, with_underscores
from versus_proxy.settings.values import USE_SINGLE_QUOTES, parse_path, parse_upstream, without_credentials

VARIABLES = {key: f"VERSUS_{key.upper()}" for key in Settings.model_fields}
OLLAMA_VARIABLES = {"context_length": "OLLAMA_CONTEXT_LENGTH", "allowed_origins": "OLLAMA_ORIGINS"}
CONFIG_VARIABLE = "VERSUS_CONFIG"
# How like one of ours a variable's name must be to count as misspelt. Other programs' names start with VERSUS_ too.
LIKENESS = 0.9

TOML_ADVICE = f"Use plain spaces, straight quotes around text, and true and false in lower case; {USE_SINGLE_QUOTES}"


class SettingsError(Exception):
    """A setting that can't be used. The message says where it was written."""


class Given(NamedTuple):
    value: object
    place: str


def load_settings(
    flags: Mapping[str, object], environ: Mapping[str, str] | None, config: Path | None = None
) -> Settings:
    """Load the settings. With no `environ`, no variable is read, and no file but `config`."""
    sources = Sources.find(flags, environ, config)
    return sources.combined(sources.from_file(sources.read()))


def misspelt_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Find the variables that are nearly one of ours, each with the name that was probably meant."""
    known = [*VARIABLES.values(), CONFIG_VARIABLE]
    nearest = {name: get_close_matches(name, known, n=1, cutoff=LIKENESS) for name in environ if name not in known}
    return {name: meant[0] for name, meant in nearest.items() if meant}


@dataclass(frozen=True, slots=True)
class Sources:
    """Where the settings come from. Only the file can change."""

    flags: Mapping[str, object]
    environ: Mapping[str, str]
    path: Path | None
    # The file in the usual place need not exist.
    optional: bool = False

    @classmethod
    def find(cls, flags: Mapping[str, object], environ: Mapping[str, str] | None, config: Path | None) -> "Sources":
        if environ is None or config:
            return cls(flags, environ or {}, _path_from(str(config), "--config") if config else None)
        if environ.get(CONFIG_VARIABLE, "").strip():
            return cls(flags, environ, _path_from(environ[CONFIG_VARIABLE], CONFIG_VARIABLE))
        return cls(flags, environ, user_config_path("versus-proxy", appauthor=False) / "config.toml", optional=True)

    def read(self) -> bytes | None:
        """The file's content, or None if there is no file."""
        if self.path is None:
            return None
        try:
            return self.path.read_bytes()
        except OSError as error:
            if self.optional and isinstance(error, FileNotFoundError | NotADirectoryError):
                return None
            raise SettingsError(f"{self.path}: {error.strerror}") from None

    def combined(self, from_file: dict[str, Given]) -> Settings:
        given = self._from_ollama() | from_file | self.overrides()
        if keyed := self._upstream_with_its_key(from_file):
            given["upstream"] = keyed
        try:
            return Settings.model_validate({key: one.value for key, one in given.items()})
        except ValidationError as invalid:
            raise SettingsError("\n".join(self._problem(error, given) for error in invalid.errors())) from None

    def from_file(self, content: bytes | None) -> dict[str, Given]:
        if self.path is None or content is None:
            return {}
        try:
            values = parse_file(content, self.path.parent)
        except ValueError as error:
            raise SettingsError(f"{self.path} {error}") from None
        return {key: Given(value, f"{self.path}: {key}") for key, value in values.items()}

    def overrides(self) -> dict[str, Given]:
        """Collect the variables and flags, which beat the file."""
        given = {}
        for key, variable in VARIABLES.items():
            if text := self.environ.get(variable, "").strip():
                given[key] = Given(text, variable)
        for key, value in self.flags.items():
            if value is not None:
                given[key] = Given(value, f"--{key.replace('_', '-')}")
        return given

    def _upstream_with_its_key(self, from_file: dict[str, Given]) -> Given | None:
        """Find the address that the flag names among the variables or in the file, where it may have a key."""
        variable = VARIABLES["upstream"]
        flag = str(self.flags.get("upstream") or "")
        for known in (Given(self.environ.get(variable, ""), variable), from_file.get("upstream")):
            with suppress(ValueError):
                if known and parse_upstream(without_credentials(str(known.value))) == parse_upstream(flag):
                    return known
        return None

    def _from_ollama(self) -> dict[str, Given]:
        given = {}
        for key, variable in OLLAMA_VARIABLES.items():
            # Ollama strips quotes, and reads a length of 0 as "not set".
            text = self.environ.get(variable, "").strip("\"' ")
            if text not in ("", "0"):
                given[key] = Given(text, variable)
        return given

    def _problem(self, error: ErrorDetails, given: dict[str, Given]) -> str:
        message = error["msg"].removeprefix("Value error, ")
        if not error["loc"]:
            return f"{self.path}: {message}"
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, UnknownKeyError) and cause.key in Settings.model_fields:
            message = f"{cause.key!r} can't be set in this table; move it to the top, above the first [table]"
        key, *inner = error["loc"]
        # People count a list's items from 1.
        steps = [str(step + 1) if isinstance(step, int) else step for step in inner]
        return f"{'.'.join([given[str(key)].place, *steps])}: {message}"


def _path_from(text: str, place: str) -> Path:
    try:
        return parse_path(text)
    except ValueError as error:
        raise SettingsError(f"{place}: {error}") from None


def parse_file(content: bytes, folder: Path) -> Json:
    """Parse the settings file, or raise a ValueError that quotes no line, since a line may hold a key."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text; save it again with the encoding UTF-8") from None
    try:
        values = with_underscores(tomllib.loads(text))
    except ValueError as error:
        raise ValueError(f"is not valid TOML: {error}. {TOML_ADVICE}") from None
    _find_tokenizers(values, folder)
    return values


def _find_tokenizers(values: Json, folder: Path) -> None:
    """Replace a tokenizer's name with its path, if such a file is beside the settings."""
    models = values.get("models")
    if not isinstance(models, dict):
        return
    for section in models.values():
        if isinstance(section, dict) and section.get("tokenizer"):
            beside = folder / str(section["tokenizer"])
            # Unlike Path.exists, this takes a name that no file can have for one that isn't there.
            if os.path.exists(beside):  # noqa: PTH110
                section["tokenizer"] = str(beside.resolve())
