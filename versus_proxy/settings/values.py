"""Values as people type them: sizes, lists and addresses."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field
from yarl import URL

OLLAMA_PORT = 11434


def parse_size(value: object) -> int:
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if match := re.fullmatch(r"(\d{1,3}(?:[,_]\d{3})+|\d+)\s*([km]?)", str(value).strip().lower()):
        return int(re.sub("[,_]", "", match[1])) * {"": 1, "k": 1024, "m": 1024**2}[match[2]]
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
    if connectable := {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(url.host or ""):
        url = url.with_host(connectable)
    return str(url).rstrip("/")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for number, pattern in enumerate(patterns, 1):
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"pattern {number} is not a regular expression: {error}") from None
    return patterns


Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0)]
Names = Annotated[tuple[str, ...], BeforeValidator(parse_list)]
# A comma may be part of a pattern, so a string is one pattern.
Patterns = Annotated[
    tuple[str, ...], BeforeValidator(lambda one: [one] if isinstance(one, str) else one), AfterValidator(check_patterns)
]
Upstream = Annotated[str, AfterValidator(parse_upstream)]
Folder = Annotated[Path, AfterValidator(Path.expanduser)]
