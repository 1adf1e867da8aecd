"""Values as people type them: sizes, lists, addresses, paths and patterns."""

import ipaddress
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import re2
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    TypeAdapter,
    ValidationError,
)
from yarl import URL

OLLAMA_PORT = 11434
OFF = ("", "false", "0", "off", "no", "none", "null", "disabled")
ON = ("true", "1", "on", "yes", "enabled")
USE_SINGLE_QUOTES = "put a value with backslashes in single quotes, where TOML leaves them as they are"
SMALLEST_FOLDER_LIMIT = 1_000_000

_SIZE = re.compile(r"(?P<number>\d{1,3}(?:[,_]\d{3})+|\d+)\s*(?P<unit>[km]?)")
_UNITS = {"": 1, "k": 1024, "m": 1024**2}
# The address to connect to, for each that stands for every interface.
_CONNECTABLE = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_CONTROL = re.compile(r"[\x00-\x1f]")
# In a pattern, TOML's \t, \n, \f and \r mean what they would have meant anyway. Its \b is no word boundary.
_CONTROL_IN_PATTERN = re.compile(r"(?![\t\n\f\r])[\x00-\x1f]")


def parse_size(value: object) -> int:
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if match := _SIZE.fullmatch(str(value).strip().lower()):
        return int(re.sub("[,_]", "", match["number"])) * _UNITS[match["unit"]]
    raise ValueError(f'{value!r} is not a size; write a whole number of tokens, such as 65536 or "64k"')


def parse_list(value: object) -> object:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def parse_upstream(value: str) -> str:
    """Read an address the way Ollama reads OLLAMA_HOST."""
    value = value.strip()
    if value.startswith(":"):
        value = f"127.0.0.1{value}"
    try:
        url = URL(value if "://" in value else f"http://{value}")
        if "://" not in value and url.explicit_port is None:
            url = url.with_port(OLLAMA_PORT)
        if url.scheme not in ("http", "https") or not url.host or " " in value:
            raise ValueError
    except ValueError:
        raise ValueError("not an address; write it like http://127.0.0.1:11434") from None
    if url.host in _CONNECTABLE:
        url = url.with_host(_CONNECTABLE[url.host])
    return str(url).rstrip("/")


def without_credentials(address: str) -> str:
    return re.sub(r"^(\s*\w+://)?[^/]*@", r"\1", address)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def none_if_off(value: object) -> object:
    return None if _as_word(value) in OFF else value


def check_text(text: str) -> str:
    """Refuse control characters: between double quotes, TOML makes a tab of the \\t in "D:\\temp"."""
    _refuse_control(text, _CONTROL, "it")
    return text


def check_escapes(pattern: str, subject: str = "it") -> None:
    """Refuse the control characters that TOML makes of a pattern's backslashes."""
    _refuse_control(pattern, _CONTROL_IN_PATTERN, subject)


def parse_path(value: object) -> Path:
    if not isinstance(value, str | Path):
        raise ValueError("write the path in quotes")
    path = Path(_unquoted(value)) if isinstance(value, str) else value
    check_text(str(path))
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"no home folder is known for {path.parts[0]}; write ~/ for your own") from None


def parse_folder(value: object) -> Path:
    if _as_word(value) in OFF + ON:
        raise ValueError(f"{value!r} is not a folder; give a path, such as ./recorded")
    return parse_path(value)


def check_tokenizer(name: str) -> str:
    parse_path(name)
    return name


def parse_patterns(value: object) -> object:
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"""\[\s*(["']).{2,}\1\s*,?\s*\]""", value):
        raise ValueError("this looks like a list, but would be one pattern; join several patterns with |")
    # A comma may be part of a pattern, so a string is one pattern.
    return [value]


def check_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    import regex

    for number, pattern in enumerate(patterns, 1):
        check_escapes(pattern, f"pattern {number}")
        try:
            regex.compile(pattern)
        except (regex.error, OverflowError, RecursionError) as error:
            raise ValueError(f"pattern {number} is not a regular expression: {error}") from None
    return patterns


def parse_folder_limit(value: object) -> int:
    # Left to itself, ByteSize reads "1,5 GB" as one byte.
    if re.fullmatch(r"[\d.]+\s*[a-z]*", str(value).strip(), re.IGNORECASE):
        with suppress(ValidationError):
            size = int(TypeAdapter(ByteSize).validate_python(value))
            if size >= SMALLEST_FOLDER_LIMIT:
                return size
    raise ValueError(f'{value!r} is not a size of 1 MB or more; write it like "500 MB" or "1.5 GB"')


def _refuse_control(text: str, control: re.Pattern[str], subject: str) -> None:
    if control.search(text):
        raise ValueError(f"{subject} holds a control character; {USE_SINGLE_QUOTES}")


def _unquoted(text: str) -> str:
    """Strip the quotes that cmd.exe and Docker's env files leave in a variable."""
    text = text.strip(" ")
    is_quoted = text.startswith(("'", '"')) and text.endswith(text[0])
    return text[1:-1] if is_quoted else text


def _as_word(value: object) -> str | None:
    return _unquoted(str(value)).lower() if isinstance(value, str | int) else None


Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0)]
SizeOrOff = Annotated[Size | None, BeforeValidator(none_if_off)]
Text = Annotated[str, AfterValidator(check_text)]
Names = Annotated[tuple[Text, ...], BeforeValidator(parse_list)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(parse_patterns), AfterValidator(check_patterns)]
Upstream = Annotated[str, AfterValidator(parse_upstream)]
TokenizerName = Annotated[str, AfterValidator(check_tokenizer)]
Folder = Annotated[Path, BeforeValidator(parse_folder)]
FolderOrOff = Annotated[Folder | None, BeforeValidator(none_if_off)]
FolderLimit = Annotated[Annotated[int, BeforeValidator(parse_folder_limit)] | None, BeforeValidator(none_if_off)]


def is_found(pattern: str, text: str) -> bool:
    """Search in time linear in the text, whatever the pattern. Raises `re2.error` for a bad one."""
    return _compiled(pattern).search(text.encode(errors="replace")) is not None


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    return re2.compile(pattern.encode(errors="replace"), options)


def _check_pattern(pattern: str) -> str:
    check_escapes(pattern)
    try:
        _compiled(pattern)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace")
        raise ValueError(
            f"not a regular expression that RE2 can run ({problem}); RE2 has no look-around and no back-references"
        ) from None
    return pattern


Pattern = Annotated[str, AfterValidator(_check_pattern)]
