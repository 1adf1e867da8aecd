"""Ollama's options, as a model's section of the settings can set or drop them."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from versus_proxy.settings.section import Section, unknown
from versus_proxy.settings.values import Names, Size


class Samplers(Section):
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    num_predict: Size | None = None
    stop: Annotated[list[str], BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop)] | None = None


RUNNER_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread", "draft_num_predict")
OPTION_NAMES = (*Samplers.model_fields, "num_keep", *RUNNER_OPTIONS)


def _known_options(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in OPTION_NAMES:
            raise ValueError(unknown("option", name, OPTION_NAMES))
    return names


OptionNames = Annotated[Names, AfterValidator(_known_options)]
