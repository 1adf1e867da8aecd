"""Ollama's answers about a model, made from recorded facts. A client may ask though the recorded one didn't."""

from versus_proxy.chat import Json
from versus_proxy.recording.record import Facts


def tag(name: str, facts: Facts) -> Json:
    """A row of `/api/tags` and `/api/ps`."""
    return {"name": name, "model": name, "digest": facts.model.digest, "context_length": facts.window.tokens}


def openai_model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "library"}


def show_for_client(facts: Facts, vocabulary: Json) -> Json:
    """`/api/show` with the real window, as the proxy gives it."""
    return _show(facts, vocabulary, num_ctx=facts.window.tokens, length=facts.window.tokens)


def show_for_proxy(facts: Facts, vocabulary: Json) -> Json:
    """`/api/show` as Ollama gave it, as far as a proxy reads it."""
    return _show(facts, vocabulary, num_ctx=facts.model.num_ctx, length=facts.model.trained)


def _show(facts: Facts, vocabulary: Json, *, num_ctx: int | None, length: int | None) -> Json:
    model = facts.model
    architecture = model.architecture or vocabulary.get("general.architecture", "recorded")
    info = {"general.architecture": architecture, f"{architecture}.context_length": length}
    if model.hybrid:
        info[f"{architecture}.ssm.recorded"] = True
    parameters = {"num_ctx": num_ctx, "num_predict": model.num_predict}
    instructions = {"RENDERER": model.renderer, "PARSER": model.parser, "DRAFT": "recorded" if model.drafts else ""}
    return {
        "parameters": _lines(parameters),
        "modelfile": _lines(instructions),
        "template": model.template,
        "details": {"format": "safetensors" if model.mlx else "gguf"},
        "model_info": info | vocabulary,
        "capabilities": model.capabilities,
        "system": model.system,
        "messages": model.messages,
        "slot_length": model.slot,
        "speaks_openai": model.speaks_openai,
    }


def _lines(values: Json) -> str:
    return "\n".join(f"{name} {value}" for name, value in values.items() if value)
