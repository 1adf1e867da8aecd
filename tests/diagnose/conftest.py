import socket

import pytest


@pytest.fixture(autouse=True)
def no_running_proxy(no_user_settings, monkeypatch, request):
    """doctor asks the proxy on the usual port, which must not be one that the developer is running."""
    if request.path.name not in ("test_doctor.py", "test_bypass.py"):
        yield
        return
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("VERSUS_PORT", str(closed.getsockname()[1]))
        yield
