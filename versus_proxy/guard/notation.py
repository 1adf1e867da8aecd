"""How a model was trained to open a tool call."""

from versus_proxy.guard.model import Model

_TOOL_CALL = "<tool_call>"
_FUNCTION = "<function="
_GEMMA = "<|tool_call>"
_MISTRAL = "[TOOL_CALLS]"
_IN_TEMPLATES = (_TOOL_CALL, _FUNCTION, _GEMMA, _MISTRAL, "<|python_tag|>", "<tool_calls>", "<function_call")
# By the start of the name of a parser, a renderer or an architecture. The first that matches counts.
_FAMILIES = {
    ("qwen3-coder", "qwen3.", "qwen35", "ornith", "nemotron"): (_TOOL_CALL, _FUNCTION),
    ("qwen", "glm", "laguna", "poolside"): (_TOOL_CALL,),
    ("gemma4",): (_GEMMA,),
    ("ministral", "mistral"): (_MISTRAL,),
}


def call_tags(model: Model) -> tuple[str, ...] | None:
    """None if its notation is unknown, and empty if that is known and opens with none of these tags."""
    if built_in := model.parser or model.renderer:
        return _of_family(built_in) or ()
    in_template = tuple(tag for tag in _IN_TEMPLATES if tag in model.template)
    return in_template or _of_family(model.architecture)


def _of_family(name: str) -> tuple[str, ...] | None:
    return next((tags for starts, tags in _FAMILIES.items() if name.startswith(starts)), None)
