"""Flags, then VERSUS_* variables, then the TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

from platformdirs import user_config_path
from pydantic import ValidationError

from versus_proxy.chat import Json
from versus_proxy.settings.schema import Settings

OLLAMA_VARIABLES = {"context_length": "OLLAMA_CONTEXT_LENGTH", "allowed_origins": "OLLAMA_ORIGINS"}


class SettingsError(Exception):
    """A setting that can't be used. The message says where it was written."""


def load_settings(
    flags: Mapping[str, object], environ: Mapping[str, str] | None, config: Path | None = None
) -> Settings:
    """With no `environ`, nothing of this machine counts: no variable, and no file but `config`."""
    path = config or (None if environ is None else _default_file(environ))
    environ = environ or {}
    given: dict[str, tuple[object, str]] = {}
    for key, variable in OLLAMA_VARIABLES.items():
        # Ollama strips quotes, and reads a length of 0 as "not set".
        if (text := environ.get(variable, "").strip("\"' ")) not in ("", "0"):
            given[key] = text, variable
    if path:
        given |= {key.replace("-", "_"): (value, f"{path}: {key}") for key, value in _read(path).items()}
    for key in Settings.model_fields:
        if text := environ.get(f"VERSUS_{key.upper()}", "").strip():
            given[key] = text, f"VERSUS_{key.upper()}"
    given |= {key: (value, f"--{key.replace('_', '-')}") for key, value in flags.items() if value is not None}

    try:
        return Settings.model_validate({key: value for key, (value, _) in given.items()})
    except ValidationError as invalid:
        problems = []
        for error in invalid.errors():
            key, *inner = map(str, error["loc"] or [""])
            place = ".".join([given[key][1], *inner]) if key in given else str(path)
            problems.append(f"{place}: {error['msg'].removeprefix('Value error, ')}")
        raise SettingsError("\n".join(problems)) from None


def _default_file(environ: Mapping[str, str]) -> Path | None:
    if named := environ.get("VERSUS_CONFIG"):
        return Path(named).expanduser()
    usual = user_config_path("versus-proxy", appauthor=False) / "config.toml"
    return usual if usual.exists() else None


def _with_files_beside(values: Json, folder: Path) -> Json:
    """A tokenizer file is looked for next to the settings first."""
    models = values.get("models")
    for section in models.values() if isinstance(models, dict) else ():
        if isinstance(section, dict) and (name := section.get("tokenizer")) and (folder / str(name)).exists():
            section["tokenizer"] = str((folder / str(name)).resolve())
    return values


def _read(path: Path) -> Json:
    try:
        return _with_files_beside(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text; save it again with the encoding UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None
