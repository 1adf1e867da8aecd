"""The `versus_url` fixture. pytest imports this in every run, so it imports nothing of ours until it is used."""

import os
import re
from collections.abc import Iterator

import pytest

LONGEST_NAME = 80


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("versus-proxy").addoption(
        "--versus-record",
        choices=("none", "missing", "all"),
        help="which requests to versus_url go to Ollama and are recorded (default: none in CI, else missing)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "versus_recording(path): the recording behind versus_url, from the test's folder"
    )


@pytest.fixture
def versus_url(request: pytest.FixtureRequest) -> Iterator[str]:
    """The base URL of an Ollama that is backed by this test's recording."""
    import zlib

    from versus_proxy.chat import ProxyError
    from versus_proxy.settings import SettingsError, load_settings
    from versus_proxy.testing import Mode, recorded_ollama

    marker = request.node.get_closest_marker("versus_recording")
    name = re.sub(r"[^\w.-]+", lambda odd: f"%{odd[0].encode().hex()}", request.node.nodeid.partition("::")[2])
    name = name if len(name) < LONGEST_NAME else f"{name[:LONGEST_NAME]}-{zlib.crc32(name.encode()):08x}"
    path = request.path.parent / (marker.args[0] if marker else f"recordings/{request.path.stem}.{name}.versus")
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    mode: Mode = request.config.getoption("versus_record") or ("none" if in_ci else "missing")
    try:
        with recorded_ollama(path, mode, None if mode == "none" else load_settings({}, os.environ)) as url:
            yield url
    except (ProxyError, SettingsError) as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
