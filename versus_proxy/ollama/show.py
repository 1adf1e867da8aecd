"""A model's facts, read from `/api/show`."""

import re

from versus_proxy.chat import Json
from versus_proxy.guard.model import Model
from versus_proxy.ollama.versions import features_of


def model_from_show(name: str, digest: str, ollama_version: str, show: Json) -> Model:
    info = show.get("model_info") or {}
    weights = re.search(r"^FROM (.+)$", show.get("modelfile", ""), re.MULTILINE)
    return Model(
        name=name,
        digest=digest,
        ollama_version=ollama_version,
        features=features_of(ollama_version),
        trained=info.get(f"{info.get('general.architecture')}.context_length") or None,
        num_ctx=_parameter(show, "num_ctx"),
        num_predict=_parameter(show, "num_predict"),
        system=show.get("system", ""),
        messages=show.get("messages") or [],
        capabilities=show.get("capabilities") or [],
        weights=weights[1] if weights else digest,
        remote=bool(show.get("remote_host")),
    )


def _parameter(show: Json, name: str) -> int | None:
    # Go prints large values as floats: 1.048576e+06.
    match = re.search(rf"^{name}\s+(\d[\d.e+]*)\s*$", show.get("parameters", ""), re.MULTILINE)
    if not match:
        return None
    return int(float(match[1])) or None
