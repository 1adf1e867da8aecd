"""Finds an MLX model's tokenizer in Ollama's folder of models, since no route serves it. Nothing there is written."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from versus_proxy.chat import Json, to_json
from versus_proxy.upstream.model import Model

VARIABLE = "OLLAMA_MODELS"
# The app's or a user's own server; Ollama's service on Linux; and those of Linux distributions.
USUAL_FOLDERS = (
    "~/.ollama/models",
    "/usr/share/ollama/.ollama/models",
    "/var/lib/ollama/.ollama/models",
    "/var/lib/ollama",
)

_DIGEST = re.compile(r"(?:sha256[:-])?([0-9a-f]{64})")
# All that a damaged or foreign file can raise while we look into it.
_UNUSABLE = (OSError, ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True, slots=True)
class StoredTokenizer:
    # The model's tokenizer.json.
    path: Path
    # The MLX runner takes this from tokenizer_config.json, and ignores the tokenizer's own post-processor.
    adds_start: bool


def stored_tokenizer(model: Model) -> StoredTokenizer | None:
    """Find the tokenizer of the very model that the server lists. It reads files, so keep it off the event loop."""
    for folder in filter(None, [os.environ.get(VARIABLE, "").strip().strip("\"'"), *USUAL_FOLDERS]):
        with suppress(*_UNUSABLE):
            store = Path(folder).expanduser()
            for manifest in _manifests(store, model):
                with suppress(*_UNUSABLE):
                    return _tokenizer_in(store, manifest)
    return None


def _manifests(store: Path, model: Model) -> Iterator[Json]:
    """Yield what has the model's digest: a blob, a manifest under the model's name, or a variant in a list of them."""
    digest = _hex(model.digest)
    name, _, tag = model.name.rpartition("/")[2].lower().partition(":")
    # Releases differ in how they spell a host, and keep the case that a name was given in.
    named = [
        path
        for path in store.glob("manifests*/*/*/*/*")
        if (path.parent.name.lower(), path.name.lower()) == (name, tag or "latest")
    ]
    for path in [_blob(store, digest), *named]:
        with suppress(*_UNUSABLE):
            data = path.read_bytes()
            manifest = json.loads(data)
            is_listed = _sha256(data) == digest
            if is_listed and "layers" in manifest:
                yield manifest
            for variant in manifest.get("manifests") or ():
                if is_listed or digest == _hex(variant.get("digest") or _sha256(to_json(variant))):
                    yield from _variant(store, variant)


def _variant(store: Path, entry: Json) -> Iterator[Json]:
    """A list holds a variant whole, or names its blob. Only the variants that were pulled have one."""
    with suppress(OSError):
        yield entry if entry.get("layers") else json.loads(_blob(store, entry["digest"]).read_bytes())


def _tokenizer_in(store: Path, manifest: Json) -> StoredTokenizer:
    digests = {layer.get("name"): layer["digest"] for layer in manifest["layers"]}
    path = _blob(store, digests["tokenizer.json"])
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != _hex(digests["tokenizer.json"]):
            raise ValueError("the blob is damaged")
    config = digests.get("tokenizer_config.json")
    settings = json.loads(_blob(store, config).read_bytes()) if config else {}
    return StoredTokenizer(path, settings.get("add_bos_token") is True)


def _blob(store: Path, digest: str) -> Path:
    return store / "blobs" / f"sha256-{_hex(digest)}"


def _hex(digest: str) -> str:
    if not (found := _DIGEST.fullmatch(digest)):
        raise ValueError("not a digest")
    return found[1]


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
