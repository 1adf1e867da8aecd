"""Lets a turn start on Ollama's last list of models and windows, which is checked while it generates."""

import asyncio
import time
from dataclasses import dataclass, field

from versus_proxy.chat import Json
from versus_proxy.upstream.catalog import expiries_in
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.errors import ChangedError

LISTS = ("/api/tags", "/api/ps")


@dataclass(frozen=True, slots=True)
class TrustingClient(Client):
    # The latest answers, which all its copies share.
    latest: dict[str, Json] = field(default_factory=dict)
    # Those that one request goes by, until `confirm`.
    trusted: dict[str, Json] = field(default_factory=dict)

    def worth_trusting(self) -> dict[str, Json]:
        """Nothing once a model may have been unloaded, since a generation would then be started in vain."""
        expiries = expiries_in(self.latest.get("/api/ps", {}).get("models") or [])
        return dict(self.latest) if min(expiries.values(), default=0) > time.time() else {}

    async def call(self, path: str, body: Json | None = None) -> Json:
        if path in self.trusted:
            return self.trusted[path]
        if body is not None:
            await self.confirm()
        return await self._ask(path, body)

    async def confirm(self) -> None:
        trusted = dict(self.trusted)
        answers = await asyncio.gather(*map(self._ask, trusted))
        if list(map(_essence, answers)) != list(map(_essence, trusted.values())):
            raise ChangedError("Ollama's models or windows changed during this request; send it again", 503)
        self.trusted.clear()

    async def _ask(self, path: str, body: Json | None = None) -> Json:
        answer = await Client.call(self, path, body)
        if path in LISTS and "models" in answer:
            self.latest[path] = answer
        return answer


def _essence(answer: Json) -> set[object]:
    return {(row.get("name"), row.get("digest"), row.get("context_length")) for row in answer.get("models") or ()}
