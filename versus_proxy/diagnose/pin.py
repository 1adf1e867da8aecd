"""A variant of a model with its window and samplers baked in, for clients that bypass the proxy."""

from dataclasses import dataclass

from versus_proxy.chat import Json, ProxyError
from versus_proxy.live import LiveGuard
from versus_proxy.upstream.catalog import full_name


@dataclass(frozen=True, slots=True)
class Pinned:
    model: str
    source: str
    parameters: Json


async def pin(guard: LiveGuard, name: str, tokens: int | None = None) -> Pinned:
    ollama = guard.upstream.client
    model = await guard.local_model(name)
    window = guard.expected_window(model, {"num_ctx": tokens})
    if window.source == "assumed":
        raise ProxyError("no window is set for this model; give one, such as --context-length 64k")
    size = f"{window.tokens // 1024}k" if window.tokens % 1024 == 0 else str(window.tokens)
    variant = f"{model.name.removesuffix(':latest')}-cx{size}"
    taken = any(full_name(tag["name"]) == full_name(variant) for tag in await guard.upstream.catalog.tags(ollama))
    if taken and (await guard.model(variant)).weights != model.weights:
        raise ProxyError(f"{variant} exists and has other weights; remove it with `ollama rm` first")
    parameters = guard.settings.for_model(model.name).samplers | {"num_ctx": window.tokens}
    await ollama.call("/api/create", {"model": variant, "from": model.name, "parameters": parameters, "stream": False})
    return Pinned(variant, model.name, parameters)
