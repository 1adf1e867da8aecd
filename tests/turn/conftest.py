from functools import partial

import pytest

from tests.turn import helpers


@pytest.fixture
def run(tmp_path):
    return partial(helpers.run, tmp_path)
