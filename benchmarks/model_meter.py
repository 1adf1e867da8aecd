"""A relay in front of the server that counts the prompt tokens which the server has to read, whatever proxy asks."""

import json
import re
from os.path import commonprefix

import aiohttp
from aiohttp import web

from versus_proxy.chat import Json

CHAT_ROUTES = ("/api/chat", "/v1/chat/completions")
_PROMPT_TOKENS = re.compile(rb'"(?:prompt_eval_count|prompt_tokens)": ?(\d+)')
_READ_BY_LLAMA_SERVER = re.compile(rb'"prompt_n": ?(\d+)')


class Meter:
    def __init__(self, session: aiohttp.ClientSession, upstream: str, *, is_ollama: bool) -> None:
        self._session = session
        self._upstream = upstream
        self._is_ollama = is_ollama
        # Of the last prompt with a count. A generation that a proxy broke off has none.
        self._tokens_per_character = 0.25
        self.start_run()

    def start_run(self) -> None:
        self.tokens_read = 0
        # As Ollama rendered them.
        self.prompts: list[str] = []

    async def loaded_windows(self) -> list[int]:
        """Those of Ollama's loaded models. Every arm gets the same slot of llama-server."""
        if not self._is_ollama:
            return []
        async with self._session.get(f"{self._upstream}/api/ps") as answer:
            return [model["context_length"] for model in (await answer.json())["models"]]

    async def relay(self, request: web.Request) -> web.StreamResponse:
        data = await request.content.read()
        body = json.loads(data) if request.path in CHAT_ROUTES else {}
        is_generation = bool(body.get("messages")) and not body.get("_debug_render_only")
        prompt = await self._rendered(request.path, body) if is_generation and self._is_ollama else ""
        reply = bytearray()
        url, headers = self._upstream + request.path_qs, {"Content-Type": "application/json"}
        async with self._session.request(request.method, url, data=data or None, headers=headers) as answer:
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
            await response.prepare(request)
            try:
                async for piece in answer.content.iter_any():
                    reply += piece
                    await response.write(piece)
            finally:
                if is_generation and answer.ok:
                    self._count(prompt, reply)
        return response

    async def _rendered(self, route: str, body: Json) -> str:
        only_rendered = body | {"_debug_render_only": True, "stream": False}
        async with self._session.post(self._upstream + route, json=only_rendered) as answer:
            return str((await answer.json()).get("_debug_info", {}).get("rendered_template", ""))

    def _count(self, prompt: str, reply: bytearray) -> None:
        """Older Ollama gives no cached count, so take all after the first difference from the prompt before."""
        counted = _PROMPT_TOKENS.search(reply)
        if counted and prompt:
            self._tokens_per_character = int(counted[1]) / len(prompt)
        if read := _READ_BY_LLAMA_SERVER.search(reply):
            self.tokens_read += int(read[1])
        elif prompt:
            same = len(commonprefix([prompt, self.prompts[-1]])) if self.prompts else 0  # noqa: RUF071
            self.tokens_read += round((len(prompt) - same) * self._tokens_per_character)
            self.prompts.append(prompt)
