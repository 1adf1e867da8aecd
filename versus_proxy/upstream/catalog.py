"""Model facts, kept by digest so that a re-pulled or re-created model is read again."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from http import HTTPStatus

from cachetools import LRUCache

from versus_proxy.chat import Json
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.failures import NotJsonError, UpstreamError, unsupported
from versus_proxy.upstream.model import Model, model_from_show, show_request

VERSION_SECONDS = 30
KEPT_MODELS = 256
NO_SUCH_ROUTE = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)


class Catalog:
    """Knows which models Ollama has, which are running, and the facts of each."""

    def __init__(self) -> None:
        self._models: LRUCache[tuple[str, str, str], Model] = LRUCache(KEPT_MODELS)
        self._usual_runners: LRUCache[tuple[object, ...], str] = LRUCache(KEPT_MODELS)
        self._version = ""
        self._version_expires = 0.0

    async def describe(self, client: Client, name: str, runner: str = "") -> Model:
        """Get a model's facts without loading it."""
        if is_cloud(name):
            return Model(name, "", remote=True)
        wanted = full_name(name)
        rows = [tag for tag in await self.tags(client) if full_name(tag["name"]) == wanted]
        variant = runner or (await self._usual_runner(client, rows) if len(rows) > 1 else "")
        listed = next((tag for tag in rows if not variant or _runner_of(tag) in (variant, "")), None)
        # Ollama may know a spelling that we don't, and words the 404 if it doesn't.
        return replace(await self.describe_listed(client, listed or {"name": name}, variant), runner=runner)

    async def _usual_runner(self, client: Client, rows: list[Json]) -> str:
        """Ask which of a model's variants serves a request that names none. The order of the rows doesn't tell."""
        digests = tuple(tag.get("digest") for tag in rows)
        if digests not in self._usual_runners:
            show = await client.call("/api/show", {"model": rows[0]["name"]})
            selected = (variant.get("runner") for variant in show.get("manifests") or () if variant.get("selected"))
            self._usual_runners[digests] = next(selected, "") or _runner_of(show)
        return self._usual_runners[digests]

    async def describe_listed(self, client: Client, tag: Json, runner: str = "") -> Model:
        name, digest = tag["name"], tag.get("digest")
        if tag.get("remote_host"):
            return Model(name, digest or "", remote=True)
        key = (digest or "", await self.version(client), runner)
        if not digest or key not in self._models:
            show = await client.call("/api/show", show_request(name, runner))
            self._models[key] = model_from_show(name, digest or f"{name} {show.get('modified_at')}", key[1], show)
        return replace(self._models[key], name=name, runner=runner)

    async def runners(self, client: Client) -> list[Json]:
        return (await client.call("/api/ps")).get("models") or []

    async def runner(self, client: Client, model: Model) -> Json | None:
        """Find the model's entry in ps. Models with the same weights share one, under the first model's name."""
        entries = await self.runners(client)
        for entry in entries:
            if entry.get("digest") == model.digest:
                return entry
        for entry in entries:
            if await self._weights(client, entry) == model.weights:
                return entry
        return None

    async def _weights(self, client: Client, running: Json) -> str | None:
        """Find the weights behind an entry of ps. Its name may since have been deleted or given to another model."""
        if known := self._models.get((running.get("digest", ""), self._version, "")):
            return known.weights
        try:
            return (await self.describe(client, running["name"], running.get("runner", ""))).weights
        except UpstreamError:
            return None

    async def tags(self, client: Client) -> list[Json]:
        return (await self.listing(client))["models"] or []

    async def listing(self, client: Client) -> Json:
        """Get the answer of `/api/tags`. A server that has no such route is not supported."""
        try:
            answer = await client.call("/api/tags")
        except UpstreamError as error:
            # The wording is LM Studio's, which sends it with status 200.
            if error.status not in NO_SUCH_ROUTE and "Unexpected endpoint" not in error.message:
                raise
            answer = {}
        except NotJsonError:
            answer = {}
        if "models" not in answer:
            raise unsupported(client.address)
        return answer

    async def version(self, client: Client) -> str:
        if time.monotonic() >= self._version_expires:
            try:
                self._version = str((await client.call("/api/version")).get("version", ""))
            except UpstreamError:
                # Gateways in front of Ollama may not offer this route.
                self._version = ""
            self._version_expires = time.monotonic() + VERSION_SECONDS
        return self._version


def _runner_of(entry: Json) -> str:
    return str((entry.get("details") or {}).get("runner") or "")


def expiries_in(runners: list[Json]) -> dict[str, float]:
    """Read from ps when each model will be unloaded, by name."""
    expiries = {}
    for runner in runners:
        with suppress(KeyError, TypeError, ValueError):
            expiries[runner["name"]] = datetime.fromisoformat(runner["expires_at"]).timestamp()
    return expiries


def is_cloud(name: str) -> bool:
    _, colon, tag = name.lower().rpartition(":")
    return bool(colon) and (tag == "cloud" or tag.endswith("-cloud"))


def full_name(name: str) -> str:
    """Normalise a model's name, which Ollama accepts in many spellings."""
    name = name.strip().lower().removesuffix(":local").rpartition("://")[2]
    name = name.removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"
