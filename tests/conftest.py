import os
import shutil

import pytest
from hypothesis import settings

from tests.lab.server import LabOllama, find_binary

pytest_plugins = ["tests.fixtures"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_user_settings(monkeypatch, tmp_path):
    for name in os.environ:
        if name.startswith(("VERSUS_", "OLLAMA_")) and not name.startswith("VERSUS_TEST_"):
            monkeypatch.delenv(name)
    (tmp_path / "no-settings.toml").touch()
    monkeypatch.setenv("VERSUS_CONFIG", str(tmp_path / "no-settings.toml"))
    monkeypatch.setenv("VERSUS_STATE_DIR", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    """A real Ollama with a window of 4096, shared by the whole run."""
    if not (binary := find_binary()):
        give_up = pytest.fail if os.environ.get("VERSUS_TEST_REQUIRE_OLLAMA") else pytest.skip
        give_up("no ollama on PATH, and VERSUS_TEST_OLLAMA names none")
    with LabOllama(binary, tmp_path_factory.mktemp("ollama")) as server:
        yield server.stock()
    shutil.rmtree(server.home / "models")


@pytest.fixture
def own_ollama(ollama, tmp_path):
    """A second one with the same models and nothing loaded, which the test may kill."""
    (home := tmp_path / "ollama").mkdir()
    shutil.copytree(ollama.home / "models", home / "models", copy_function=os.link)
    with LabOllama(ollama.binary, home) as server:
        yield server
    shutil.rmtree(home / "models")
