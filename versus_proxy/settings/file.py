"""Reads the settings file, and explains the mistakes that people make in TOML."""

import os
import re
import tomllib
import unicodedata
from pathlib import Path

from versus_proxy.chat import Json
from versus_proxy.settings.section import with_underscores
from versus_proxy.settings.values import USE_SINGLE_QUOTES

_ABOUT_AN_ESCAPE = ("Unescaped", "Invalid hex", "Escaped character")
_ABOUT_A_VALUE = ("Invalid value", "Expected newline")


def parse_file(content: bytes, folder: Path) -> Json:
    """Raises a ValueError whose message follows the file's name. It quotes no line, since one may hold a key."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text; save it again with the encoding UTF-8") from None
    try:
        values = with_underscores(tomllib.loads(text))
    except ValueError as error:
        raise ValueError(f"is not valid TOML: {error}{_advice(str(error), text)}") from None
    _find_tokenizers(values, folder)
    return values


def _advice(problem: str, text: str) -> str:
    if problem.startswith(_ABOUT_AN_ESCAPE):
        return f"; {USE_SINGLE_QUOTES}"
    if place := re.search(r"line (\d+), column (\d+)", problem):
        line = text.split("\n")[int(place[1]) - 1]
        character = line[int(place[2]) - 1 :][:1]
        # Word processors and web pages put in look-alikes of spaces and quotes.
        if not character.isascii():
            return f"; there is a {unicodedata.name(character, 'strange character').lower()} there"
    if problem.startswith(_ABOUT_A_VALUE):
        return "; text goes in quotes, and true and false are in lower case"
    return ""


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
