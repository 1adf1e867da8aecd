"""A model's facts, read from `/api/show`."""

import re

from versus_proxy.chat import Json
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.versions import features_of


def model_from_show(name: str, digest: str, ollama_version: str, show: Json) -> Model:
    info = show.get("model_info") or {}
    architecture = str(info.get("general.architecture", ""))
    return Model(
        name=name,
        digest=digest,
        ollama_version=ollama_version,
        features=features_of(ollama_version),
        trained=info.get(f"{architecture}.context_length") or None,
        num_ctx=_parameter(show, "num_ctx"),
        num_predict=_parameter(show, "num_predict"),
        system=show.get("system", ""),
        messages=show.get("messages") or [],
        capabilities=show.get("capabilities") or [],
        weights=_instruction(show, "FROM") or digest,
        remote=bool(show.get("remote_host")),
        architecture=architecture,
        hybrid=is_hybrid(info),
        mlx=(show.get("details") or {}).get("format") == "safetensors",
        drafts=bool(_instruction(show, "DRAFT") or _parameter(show, "draft_num_predict")),
        template=show.get("template", ""),
        renderer=_instruction(show, "RENDERER"),
        parser=_instruction(show, "PARSER"),
        thinking_values=_thinking_values(show),
        # Ollama has neither; they are ours, for other servers.
        slot=show.get("slot_length"),
        speaks_openai=bool(show.get("speaks_openai")),
    )


def is_hybrid(info: Json) -> bool:
    """Recurrent layers keep one state for all that came before, so their cache can't shift."""
    name = info.get("general.architecture")
    return any(key.startswith((f"{name}.ssm.", f"{name}.shortconv.")) for key in info)


def _thinking_values(show: Json) -> list[str | bool]:
    match show.get("thinking"):
        case {"values": list(values)}:
            return [value for value in values if isinstance(value, str | bool)]
    return []


def show_request(name: str, runner: str) -> Json:
    return {"model": name, "runner": runner} if runner else {"model": name}


def _instruction(show: Json, name: str) -> str:
    match = re.search(rf"^{name} (.+)$", show.get("modelfile", ""), re.MULTILINE)
    return match[1] if match else ""


def _parameter(show: Json, name: str) -> int | None:
    # Go prints large values as floats: 1.048576e+06.
    match = re.search(rf"^{name}\s+(\d[\d.e+]*)\s*$", show.get("parameters", ""), re.MULTILINE)
    if not match:
        return None
    return int(float(match[1])) or None
