import pytest

from versus_proxy.settings import load_settings


@pytest.fixture
def load(tmp_path):
    def load(toml="", environ=None, **flags):
        path = tmp_path / "versus.toml"
        path.write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return load_settings(flags, environ or {}, path)

    return load
