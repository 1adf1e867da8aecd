"""The `versus_url` fixture. pytest imports this in every run, so it imports nothing of ours until it is used."""

import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

LONGEST_NAME = 80
MARKER_ARGUMENTS = ("path", "match", "replace")
# The name under which a recording remembers the test's folder.
TMP_PATH = "<tmp_path>"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("versus-proxy").addoption(
        "--versus-record",
        choices=("none", "missing", "all"),
        help="which requests to versus_url go to Ollama and are recorded (default: none in CI, else missing)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "versus_recording(path, match, replace): the recording behind versus_url, and how it is replayed"
    )


@pytest.fixture
def versus_url(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[str]:
    """The base URL of an Ollama that is backed by this test's recording."""
    from versus_proxy.chat import ProxyError
    from versus_proxy.settings import SettingsError, load_settings
    from versus_proxy.testing import Mode, recorded_ollama

    given: dict[str, Any] = {}
    # The test's own marker comes last, and so beats its module's.
    for marker in reversed(list(request.node.iter_markers("versus_recording"))):
        given |= dict(zip(MARKER_ARGUMENTS, marker.args, strict=False)) | dict(marker.kwargs)
    if unknown := given.keys() - MARKER_ARGUMENTS:
        pytest.fail(f"versus_recording takes {', '.join(MARKER_ARGUMENTS)}, not {', '.join(unknown)}", pytrace=False)
    path, test = _recording_of(request, given.get("path"))
    replace = {TMP_PATH: tmp_path, **given.get("replace", {})}
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    default: Mode = "none" if in_ci else "missing"
    mode: Mode = request.config.getoption("versus_record") or default
    try:
        settings = None if mode == "none" else load_settings({}, os.environ)
        with recorded_ollama(path, mode, settings, test, match=given.get("match", "exact"), replace=replace) as url:
            yield url
    except (ProxyError, SettingsError) as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


def _recording_of(request: pytest.FixtureRequest, named: str | None) -> tuple[Path, str | None]:
    """The test's recording, and the test's name in it if others may share it."""
    name = request.node.nodeid.partition("::")[2]
    if named is None:
        return request.path.parent / f"recordings/{request.path.stem}.{_as_file_name(name)}.versus", None
    path = request.path.parent / named
    # The node id would depend on the folder that pytest is run from.
    module = Path(os.path.relpath(request.path, path.parent)).as_posix()
    return path, f"{module}::{name}"


def _as_file_name(name: str) -> str:
    name = re.sub(r"[^\w.-]+", lambda odd: f"%{odd[0].encode().hex()}", name)
    if len(name) < LONGEST_NAME:
        return name
    return f"{name[:LONGEST_NAME]}-{zlib.crc32(name.encode()):08x}"
