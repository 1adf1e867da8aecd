"""Answers show, tags and the like, with the window that clients are to plan for wherever they look."""

import asyncio
import re
from dataclasses import replace

from versus_proxy.chat import Json, ProxyError
from versus_proxy.dialects.native import model_name
from versus_proxy.guard.budget import Budget, budget_for
from versus_proxy.guards import LiveGuard
from versus_proxy.upstream.catalog import full_name, is_cloud
from versus_proxy.upstream.model import Model, is_mlx, model_from_show
from versus_proxy.upstream.protocol import Window

LENGTH_KEYS = ("context_length", "max_context_length")
# People edit the Modelfile that it prints, and create a model from that, which would keep our window for good.
OLLAMAS_CLI = "ollama/"


class Advertiser:
    """Answers a client's questions about models."""

    def __init__(self, guard: LiveGuard) -> None:
        self._guard = guard
        self._ollama = guard.upstream.client
        self._catalog = guard.upstream.catalog

    async def show(self, body: Json, user_agent: str) -> Json:
        name = model_name(body)
        show = await self._ollama.call("/api/show", body)
        model = model_from_show(full_name(name), "", await self._catalog.version(self._ollama), show)
        if is_cloud(name) or not model.guardable:
            return show
        budget = self._budget(model)
        info = show.get("model_info") or {}
        if not self._guard.settings.show_trained_length:
            info = info | {f"{model.architecture or 'general'}.context_length": budget.window}
        if not user_agent.startswith(OLLAMAS_CLI):
            line = f"PARAMETER num_ctx {budget.window}"
            show = show | {"modelfile": _with_num_ctx(show.get("modelfile", ""), line, model) + "\n"}
        return _with_length(show, budget.window) | {
            "parameters": _with_num_ctx(show.get("parameters", ""), f"{'num_ctx':<30} {budget.window}", model),
            "model_info": info,
            "max_output_tokens": budget.reserve,
        }

    async def tags(self) -> Json:
        async def honest(tag: Json) -> Json:
            budget = await self._listed_budget(tag) if _has_length(tag) else None
            return _with_length(tag, budget.window) if budget else tag

        listing = await self._catalog.listing(self._ollama)
        return listing | {"models": await asyncio.gather(*map(honest, listing.get("models") or []))}

    async def runners(self) -> Json:
        """Answer ps. It is changed for a client that is told another window, and for MLX, which has none of its own."""
        window = self._guard.settings.client_window

        async def told(entry: Json) -> Json:
            if window:
                return _with_length(entry, window) if await self._is_guarded(entry) else entry
            budget = await self._listed_budget(entry) if is_mlx(entry) else None
            return _with_length(entry, budget.window) if budget else entry

        listing = await self._ollama.call("/api/ps")
        return listing | {"models": await asyncio.gather(*map(told, listing.get("models") or []))}

    async def models(self, target: str) -> Json:
        """Answer OpenAI's list, or one entry of it. No field for a window is standard, so each usual one is given."""

        async def honest(entry: Json) -> Json:
            name = full_name(str(entry.get("id")))
            budget = await self._listed_budget(tags[name]) if name in tags else None
            if not budget:
                return entry
            windows = dict.fromkeys(("context_length", "context_window", "max_model_len"), budget.window)
            return entry | windows | {"max_input_tokens": budget.prompt, "max_output_tokens": budget.reserve}

        tags = {full_name(tag["name"]): tag for tag in await self._catalog.tags(self._ollama)}
        answer = await self._ollama.call(target)
        if "data" not in answer:
            return await honest(answer)
        return answer | {"data": await asyncio.gather(*map(honest, answer["data"] or []))}

    async def _is_guarded(self, running: Json) -> bool:
        try:
            return (await self._catalog.describe_listed(self._ollama, running)).guardable
        except ProxyError:
            # A runner keeps the name that it started under, and may serve another model with the same weights.
            return True

    async def _listed_budget(self, tag: Json) -> Budget | None:
        try:
            model = await self._catalog.describe_listed(self._ollama, tag)
        except ProxyError:
            # One damaged model must not take the whole list with it.
            return None
        return self._budget(model) if model.guardable else None

    def _budget(self, model: Model) -> Budget:
        real = self._guard.expected_budget(model)
        settings = self._guard.settings
        if not settings.client_window:
            return real
        told = budget_for(Window(settings.client_window, "context-length"), model, {}, settings)
        return replace(told, reserve=min(told.reserve, real.reserve))


def _has_length(entry: Json) -> bool:
    details = entry.get("details") or {}
    return any(key in entry or key in details for key in LENGTH_KEYS)


def _with_length(entry: Json, window: int) -> Json:
    honest = entry | {key: window for key in LENGTH_KEYS if key in entry}
    if entry.get("details"):
        honest["details"] = _with_length(entry["details"], window)
    return honest


def _with_num_ctx(text: str, line: str, model: Model) -> str:
    if model.num_ctx:
        return re.sub(r"^(PARAMETER )?num_ctx +\S+$", line, text.rstrip("\n"), flags=re.MULTILINE)
    return f"{text.rstrip()}\n{line}".lstrip()
