import pytest


@pytest.fixture
def folder(tmp_path):
    """Where a test's proxy records."""
    return tmp_path / "recorded"
