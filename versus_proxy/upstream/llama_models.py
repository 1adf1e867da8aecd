"""Answers Ollama's questions about models from what llama-server says, for the clients that ask them."""

import asyncio
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import compress, pairwise
from urllib.parse import quote, unquote

import aiohttp

from versus_proxy.chat import Json, to_json
from versus_proxy.upstream.catalog import full_name
from versus_proxy.upstream.client import Client, Tap
from versus_proxy.upstream.failures import UnusableError, UpstreamError
from versus_proxy.upstream.model import LEVELS

# The server doesn't name the model's own.
ARCHITECTURE = "gguf"

# Clients compare this with the oldest Ollama that they support.
LIKE_OLLAMA = "0.33.0"
# Put between the tokens of a vocabulary, so that one request can fetch them all.
SEPARATOR = "\x01\x02"
KEY_FIX = "Have the client send it, or set VERSUS_UPSTREAM, or upstream in the settings, to http://:KEY@HOST:PORT."


def is_loaded(entry: Json) -> bool:
    """True unless a router lists the model as unloaded. A server with one model gives no status."""
    return entry.get("status", {}).get("value", "loaded") in ("loaded", "sleeping")


@dataclass(frozen=True, slots=True)
class Listed:
    """One entry of `/v1/models`, and its `/props`, which are empty until the model is loaded."""

    entry: Json
    props: Json

    @property
    def meta(self) -> Json:
        return self.entry.get("meta") or {}

    @property
    def slot(self) -> int | None:
        """The window of one slot. Before the model is loaded, it is worked out from the router's flags."""
        if self.props:
            return int(self.props["default_generation_settings"]["n_ctx"])
        flags = dict(pairwise([*self.entry["status"].get("args", ()), ""]))
        slots = 1 if "--kv-unified" in flags else max(1, int(flags.get("--parallel", 1)))
        return int(flags.get("--ctx-size", 0)) // slots or None

    def tag(self) -> Json:
        facts = [self.entry["id"], self.slot, self.meta, self.props.get("model_path"), self.props.get("chat_template")]
        return {
            "name": self.entry["id"],
            "model": self.entry["id"],
            "modified_at": datetime.fromtimestamp(self.entry.get("created", 0), UTC).isoformat(),
            "digest": hashlib.sha256(to_json(facts)).hexdigest(),
            "details": {"format": "gguf", "family": ARCHITECTURE, "parameter_size": "", "quantization_level": ""},
            "context_length": self.slot,
        }

    def show(self, tokens: list[str]) -> Json:
        info = {
            "general.architecture": ARCHITECTURE,
            "general.basename": self.entry["id"],
            f"{ARCHITECTURE}.context_length": max(self.meta.get("n_ctx_train", 0), self.slot or 0),
            "tokenizer.ggml.model": "pieces",
            "tokenizer.ggml.tokens": tokens,
        }
        return {
            "modelfile": f"FROM {self.props.get('model_path', self.entry['id'])} {self.meta.get('size', '')}",
            "template": self.props.get("chat_template", ""),
            "details": self.tag()["details"],
            "model_info": info,
            "capabilities": self._capabilities(),
            "slot_length": self.slot,
            "speaks_openai": True,
        }

    def _capabilities(self) -> list[str]:
        modalities = self.props.get("modalities", {})
        inputs = self.entry.get("architecture", {}).get("input_modalities", ())
        template = self.props.get("chat_template", "")
        abilities = {
            "completion": True,
            "tools": self.props.get("chat_template_caps", {}).get("supports_tools", True),
            "thinking": "think" in template or "reasoning" in template,
            "vision": modalities.get("vision") or "image" in inputs,
            "audio": modalities.get("audio"),
        }
        return [name for name, has_it in abilities.items() if has_it]


class LlamaClient(Client):
    title = "llama-server"
    answered_here = ("/api/version", "/api/ps")

    def credentials(self) -> Mapping[str, str]:
        key = self.url.password or self.url.user
        return {"Authorization": f"Bearer {key}"} if key else {}

    def encoded(self, body: Json) -> bytes:
        """Write JSON without half emojis, which the server rejects and a client would send on every turn."""
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")

    async def call(self, path: str, body: Json | None = None) -> Json:
        """Answer Ollama's routes from llama-server's, without loading a model. Other paths go to the server."""
        if path == "/api/version":
            build = (await self.call("/props")).get("build_info", "unknown")
            return {"version": f"{LIKE_OLLAMA}+llama.cpp.{build}"}
        if path == "/api/show" and body:
            listed = await self.find(str(body.get("model") or body.get("name")))
            return listed.show(await self._tokens(listed) if body.get("verbose") else [])
        if path in ("/api/tags", "/api/ps"):
            models = await asyncio.gather(*map(self._with_props, await self._entries()))
            return {"models": [listed.tag() for listed in models if listed.props or path == "/api/tags"]}
        if path.startswith("/v1/models/"):
            return (await self.find(unquote(path.removeprefix("/v1/models/")))).entry
        return await super().call(path, body)

    async def body_or_error(self, response: aiohttp.ClientResponse, tap: Tap | None = None) -> bytes:
        try:
            return await super().body_or_error(response, tap)
        except UpstreamError as error:
            server = f"{self.title} at {self.address}"
            if error.status == HTTPStatus.UNAUTHORIZED:
                raise UnusableError(f"{server} wants its API key.", KEY_FIX, error.status) from None
            if error.message == "Loading model":
                raise UnusableError(f"{server} is still loading.", "Try again in a moment.", error.status) from None
            raise

    async def find(self, name: str, *, load: bool = False) -> Listed:
        """Find a model by name. A server with one model takes any name. With `load`, a router loads it."""
        entries = await self._entries()
        for entry in sorted(entries, key=lambda entry: entry["id"] != name):
            is_only_model = len(entries) == 1 and "status" not in entry
            if is_only_model or full_name(name) in map(full_name, [entry["id"], *entry.get("aliases", ())]):
                if is_loaded(entry) or not load:
                    return await self._with_props(entry)
                props = await self.call(f"/props?model={quote(entry['id'], safe='')}")
                # Only now does the list have its vocabulary's size.
                return Listed(next((new for new in await self._entries() if new["id"] == entry["id"]), entry), props)
        names = ", ".join(entry["id"] for entry in entries) or "none"
        raise UpstreamError(f"model '{name}' not found; {self.title} has {names}", HTTPStatus.NOT_FOUND.value)

    async def template_facts(self, listed: Listed) -> Json:
        """Have the server render samples, to find which efforts its template takes, and where a system message may be.

        The facts come as fields of `/api/show`.
        """

        async def rendered(messages: list[Json], **arguments: object) -> str:
            request = {"model": listed.entry["id"], "messages": messages, "chat_template_kwargs": arguments}
            try:
                return str((await self.call("/apply-template", request))["prompt"])
            except UnusableError:
                raise
            except UpstreamError:
                return ""

        roles = ("system", "user", "assistant", "system", "user")
        sample = [{"role": role, "content": f"Landmark{number}"} for number, role in enumerate(roles)]
        levels = LEVELS if "reasoning_effort" in listed.props.get("chat_template", "") else ()
        trials = [rendered(sample[1:2], enable_thinking=True, reasoning_effort=level) for level in levels]
        prompt, *by_level = await asyncio.gather(rendered(sample), *trials)
        return {
            "thinking": {"values": list(compress(levels, by_level))},
            "takes_late_system": re.findall(r"Landmark(\d)", prompt) == list("01234"),
        }

    async def _entries(self) -> list[Json]:
        return (await self.call("/v1/models")).get("data") or []

    async def _with_props(self, entry: Json) -> Listed:
        if not is_loaded(entry):
            return Listed(entry, {})
        return Listed(entry, await self.call(f"/props?model={quote(entry['id'], safe='')}&autoload=false"))

    async def _tokens(self, listed: Listed) -> list[str]:
        """Fetch the text of every token, in the order of their ids."""
        if not listed.meta.get("n_vocab"):
            return []
        model = {"model": listed.entry["id"]}
        separator = (await self.call("/tokenize", model | {"content": SEPARATOR}))["tokens"]
        ids = [one for number in range(listed.meta["n_vocab"]) for one in (*separator, number)]
        text: str = (await self.call("/detokenize", model | {"tokens": ids}))["content"]
        # Some tokenizers put a space before the separator.
        return text.split(text[: text.find(SEPARATOR)] + SEPARATOR)[1:]


async def is_llama_server(client: Client) -> bool:
    """Recognise llama-server by its header, or by its answer if a gateway has replaced the header."""
    async with client.open("GET", "/props", repeatable=True) as response:
        body = b"".join([data async for data in client.read(response)])
    signs = (b'"default_generation_settings"', b'"Loading model"', b'"Invalid API Key"')
    return response.headers.get("Server") == "llama.cpp" or any(sign in body for sign in signs)
