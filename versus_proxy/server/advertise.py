"""Show and tags, with the window that clients are to plan for in every place where one looks."""

import asyncio
import re
from dataclasses import replace

from versus_proxy.chat import Json, ProxyError
from versus_proxy.dialects.native import model_name
from versus_proxy.guard.model import Model
from versus_proxy.guard.window import Budget
from versus_proxy.ollama.catalog import full_name, is_cloud
from versus_proxy.ollama.show import model_from_show
from versus_proxy.ollama.upstream import OllamaGuard

LENGTH_KEYS = ("context_length", "max_context_length")


class Advertiser:
    """Answers a client's questions about models."""

    def __init__(self, guard: OllamaGuard) -> None:
        self._guard = guard
        self._ollama = guard.upstream.client
        self._catalog = guard.upstream.catalog

    async def show(self, body: Json) -> Json:
        name = model_name(body)
        show = await self._ollama.call("/api/show", body)
        model = model_from_show(full_name(name), "", await self._catalog.version(self._ollama), show)
        if is_cloud(name) or not model.guardable:
            return show
        budget = self._budget(model)
        info = show.get("model_info") or {}
        if not self._guard.settings.show_trained_length:
            info = info | {f"{model.architecture or 'general'}.context_length": budget.window}
        return _with_length(show, budget.window) | {
            "parameters": _with_num_ctx(show.get("parameters", ""), f"{'num_ctx':<30} {budget.window}", model),
            "modelfile": _with_num_ctx(show.get("modelfile", ""), f"PARAMETER num_ctx {budget.window}", model) + "\n",
            "model_info": info,
            "max_output_tokens": budget.reserve,
        }

    async def tags(self) -> Json:
        async def honest(tag: Json) -> Json:
            if not any(key in place for key in LENGTH_KEYS for place in (tag, tag.get("details") or {})):
                return tag
            budget = await self._listed_budget(tag)
            return _with_length(tag, budget.window) if budget else tag

        listing = await self._ollama.call("/api/tags")
        return listing | {"models": await asyncio.gather(*map(honest, listing.get("models") or []))}

    async def runners(self, window: int) -> Json:
        """ps, for a client that is told another window than the real one."""
        listing = await self._ollama.call("/api/ps")
        return listing | {"models": [_with_length(entry, window) for entry in listing.get("models") or []]}

    async def models(self, target: str) -> Json:
        """OpenAI's list, or one entry of it. No field for a window is standard, so each usual one is given."""

        async def honest(entry: Json) -> Json:
            name = full_name(str(entry.get("id")))
            budget = await self._listed_budget(tags[name]) if name in tags else None
            if not budget:
                return entry
            windows = dict.fromkeys(("context_length", "context_window", "max_model_len"), budget.window)
            return entry | windows | {"max_input_tokens": budget.prompt, "max_output_tokens": budget.reserve}

        answer = await self._ollama.call(target)
        tags = {full_name(tag["name"]): tag for tag in await self._catalog.tags(self._ollama)}
        if "data" not in answer:
            return await honest(answer)
        return answer | {"data": await asyncio.gather(*map(honest, answer["data"] or []))}

    async def _listed_budget(self, tag: Json) -> Budget | None:
        try:
            model = await self._catalog.describe_listed(self._ollama, tag)
        except ProxyError:
            # One damaged model must not take the whole list with it.
            return None
        return self._budget(model) if model.guardable else None

    def _budget(self, model: Model) -> Budget:
        real = self._guard.expected_budget(model)
        return replace(real, window=self._guard.settings.client_window or real.window)


def _with_length(entry: Json, window: int) -> Json:
    honest = entry | {key: window for key in LENGTH_KEYS if key in entry}
    return honest | ({"details": _with_length(entry["details"], window)} if entry.get("details") else {})


def _with_num_ctx(text: str, line: str, model: Model) -> str:
    if model.num_ctx:
        return re.sub(r"^(PARAMETER )?num_ctx +\S+$", line, text.rstrip("\n"), flags=re.MULTILINE)
    return f"{text.rstrip()}\n{line}".lstrip()
