import socket

import pytest


@pytest.fixture(autouse=True)
def no_running_proxy(no_user_settings, monkeypatch):
    """doctor asks the proxy on the configured port, which must not be one that the developer is running."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("VERSUS_PORT", str(closed.getsockname()[1]))
        yield
