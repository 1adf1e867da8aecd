import socket

import pytest

from tests.clients.rig import MODEL, Rig
from tests.clients.scripted import ScriptedModel
from versus_proxy.tokens.vocabulary import from_vocabulary


@pytest.fixture(scope="session")
def count_tokens(ollama):
    vocabulary = ollama.call("/api/show", {"model": MODEL, "verbose": True})["model_info"]
    return from_vocabulary(vocabulary, llama_server=ollama.version >= (0, 30)).count_prompt


@pytest.fixture
def only_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("real clients run only in a network namespace that has nothing but loopback; see tests/README.md")


@pytest.fixture
def start_rig(only_loopback, ollama, count_tokens, start_proxy, tmp_path):
    async def start(window, kind=ScriptedModel, **settings):
        model = kind(ollama.url, count_tokens, window)
        return Rig(tmp_path / "home", await start_proxy(model, context_length=window, **settings))

    return start
