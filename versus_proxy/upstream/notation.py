"""The notation that a model was trained to write."""

from versus_proxy.upstream.model import Model

_TOOL_CALL = "<tool_call>"
_FUNCTION = "<function="
_GEMMA = "<|tool_call>"
_MISTRAL = "[TOOL_CALLS]"
PYTHON_STYLE = "<|tool_call_start|>"
_MINIMAX = ("<minimax:tool_call>", "<invoke ")
_DEEPSEEK = "<｜DSML｜"
_OTHERS = ("<|python_tag|>", "<tool_calls>", "<function_call")
_IN_TEMPLATES = (_TOOL_CALL, _FUNCTION, _GEMMA, _MISTRAL, PYTHON_STYLE, *_MINIMAX, _DEEPSEEK, *_OTHERS)
# By the start of the name of a parser, a renderer or an architecture. The first that matches counts.
_FAMILIES = {
    ("qwen3-coder", "qwen3.", "qwen35", "ornith", "nemotron"): (_TOOL_CALL, _FUNCTION),
    ("qwen", "glm", "laguna", "poolside"): (_TOOL_CALL,),
    ("gemma4",): (_GEMMA,),
    ("ministral", "mistral"): (_MISTRAL,),
    ("lfm",): (PYTHON_STYLE,),
    ("minimax",): _MINIMAX,
    ("deepseek",): (_DEEPSEEK, "<invoke ", "<function_calls>"),
    ("glimmer",): ("<atem:",),
}


def call_tags(model: Model) -> tuple[str, ...] | None:
    """None if its notation is unknown, and empty if that is known and opens with none of these tags."""
    if built_in := model.parser or model.renderer:
        return _of_family(built_in) or ()
    in_template = tuple(tag for tag in _IN_TEMPLATES if tag in model.template)
    return in_template or _of_family(model.architecture)


def uses_jinja(model: Model) -> bool:
    """Whether llama-server renders the model's own template, and parses its replies."""
    return not model.renderer and "{%" in model.template


def is_harmony(model: Model) -> bool:
    """gpt-oss's format, in which each thought, call and answer is a message in a channel."""
    return "<|channel|>" in model.template and ".Thinking" in model.template


def _of_family(name: str) -> tuple[str, ...] | None:
    return next((tags for starts, tags in _FAMILIES.items() if name.startswith(starts)), None)
