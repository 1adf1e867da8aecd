"""Reads the settings file."""

import os
import tomllib
from pathlib import Path

from versus_proxy.chat import Json
from versus_proxy.settings.section import with_underscores
from versus_proxy.settings.values import USE_SINGLE_QUOTES

TOML_ADVICE = f"Use plain spaces, straight quotes around text, and true and false in lower case; {USE_SINGLE_QUOTES}"


def parse_file(content: bytes, folder: Path) -> Json:
    """Raises a ValueError whose message follows the file's name. It quotes no line, since one may hold a key."""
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
    """A tokenizer file is looked for next to the settings first."""
    models = values.get("models")
    if not isinstance(models, dict):
        return
    for section in models.values():
        if isinstance(section, dict) and section.get("tokenizer"):
            beside = folder / str(section["tokenizer"])
            # Unlike Path.exists, this takes a name that no file can have for one that isn't there.
            if os.path.exists(beside):  # noqa: PTH110
                section["tokenizer"] = str(beside.resolve())
