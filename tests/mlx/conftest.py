import json
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.diagnose.conftest import no_running_proxy  # noqa: F401
from tests.lab.models import vocabulary_file
from tests.lab.weights import read_vocabulary
from tests.mlx.stand_in import Store
from versus_proxy.tokens.split_rules import RULES


@pytest.fixture(scope="session")
def smollm_json():
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))


@pytest.fixture(scope="session")
def tokenizer_json(tmp_path_factory, smollm_json):
    """Gives a tokenizer.json: SmolLM2's own, or one written from a vocabulary of llama.cpp's in its makers' form."""
    folder = tmp_path_factory.mktemp("tokenizers")

    def written(name):
        path = smollm_json if name == "smollm" else folder / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(_in_hugging_faces_form(name)))
        return path

    return written


def _in_hugging_faces_form(name):
    fields = {key: value for key, (value, _) in read_vocabulary(vocabulary_file(name)).items()}
    ids = {token: number for number, token in enumerate(fields["tokens"])}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    kinds = zip(fields["tokens"], fields["token_type"], strict=True)
    added = [{"id": ids[token], "content": token} | flags for token, kind in kinds if kind in (2, 3, 4)]
    model = {"type": "BPE", "vocab": ids, "merges": [merge.split(" ", 1) for merge in fields["merges"]]}
    if name == "gemma-4":
        spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
        return {"added_tokens": added, "normalizer": spaces, "model": model | {"byte_fallback": True}}
    split = {"type": "Split", "pattern": {"Regex": RULES[name].patterns[0]}, "behavior": "Isolated", "invert": False}
    bytes_ = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return {
        "added_tokens": added,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, bytes_]},
        "model": model,
    }


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "models"))
    return Store(tmp_path / "models")
