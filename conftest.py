import os
import shutil

import pytest
from hypothesis import settings

from tests.lab import llama_server as llama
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


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_servers"):
        metafunc.parametrize("server", ["ollama", "llama_server"], indirect=True)


@pytest.fixture
def server(request):
    """Ollama. A test with the mark `both_servers` also runs on llama.cpp's."""
    return request.getfixturevalue(getattr(request, "param", "ollama"))


def lacking(program, variable):
    give_up = pytest.fail if os.environ.get("VERSUS_TEST_REQUIRE_OLLAMA") else pytest.skip
    give_up(f"no {program} on PATH, and {variable} names none")


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    """A real llama-server as a router over the lab's models, with slots of 4096."""
    binary = llama.find_binary() or lacking("llama-server", "VERSUS_TEST_LLAMA_SERVER")
    with llama.LabLlamaServer.router(binary, tmp_path_factory.mktemp("llama-server")) as server:
        yield server


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    """A real Ollama with a window of 4096, shared by the whole run."""
    binary = find_binary() or lacking("ollama", "VERSUS_TEST_OLLAMA")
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
