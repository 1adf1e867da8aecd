import pytest

from tests.diagnose.conftest import no_running_proxy  # noqa: F401
from tests.lab.llama_server import LabLlamaServer


@pytest.fixture
def server(request):
    return request.getfixturevalue(getattr(request, "param", "llama_server"))


@pytest.fixture
def single(llama_server, tmp_path):
    """Starts a server with one model."""
    return lambda name, *flags, **more: LabLlamaServer.single(llama_server.binary, tmp_path, name, *flags, **more)
