import pytest

from versus_proxy.guard.budget import budget_for, choose_window
from versus_proxy.settings import Policy, Settings
from versus_proxy.upstream.model import Model, model_from_show
from versus_proxy.upstream.protocol import Window

PER_MODEL = {"models": {"qwen*": {"context_length": 2000}}}


@pytest.mark.parametrize(
    ("options", "settings", "modelfile", "default", "expected"),
    [
        ({"num_ctx": 1000}, PER_MODEL | {"context_length": 4000}, 3000, 5000, (1000, "request")),
        ({}, PER_MODEL | {"context_length": 4000}, 3000, 5000, (2000, "model setting")),
        ({}, {"context_length": 4000}, 3000, 5000, (3000, "Modelfile")),
        ({"num_ctx": 0}, {"context_length": 4000}, None, 5000, (4000, "context-length")),
        ({}, {}, None, 5000, (5000, "server default")),
        ({}, {}, None, None, (32768, "assumed")),
        ({"num_ctx": 999999}, {}, None, None, (40960, "request")),
    ],
)
def test_the_window_comes_from_the_first_source_that_has_one(options, settings, modelfile, default, expected):
    model = Model("Qwen3:8b", "d", trained=40960, num_ctx=modelfile)
    assert choose_window(model, options, Settings(**settings), default) == Window(*expected)


@pytest.mark.parametrize(
    ("window", "options", "reserve", "expected"),
    [
        (65536, {}, None, 4096),
        (4096, {}, None, 1024),
        (65536, {"num_predict": 100}, None, 100),
        (65536, {"num_predict": 32000}, None, 4096),
        (65536, {"num_predict": -1}, None, 4096),
        (65536, {}, 8192, 8192),
        (4096, {}, 8192, 3072),
    ],
)
def test_reserve(window, options, reserve, expected):
    assert budget_for(Window(window, "request"), Model("m", "d"), options, Policy(reserve=reserve)).reserve == expected


def test_a_modelfiles_window_is_read_in_gos_float_notation():
    assert model_from_show("m", "d", "", {"parameters": 'stop "x"\nnum_ctx     1.048576e+06'}).num_ctx == 1048576
