"""An MLX model is counted with the tokenizer.json in Ollama's store."""

import json
import subprocess

import pytest

from tests.cli.helpers import run_command
from tests.conversations import agent_chat, code, say
from tests.lab.models import CHATML, Recipe, vocabulary_file
from tests.mlx.stand_in import MlxOllama
from tests.recording.helpers import replayed
from versus_proxy.recording.format import Recording
from versus_proxy.recording.verify import Verifier
from versus_proxy.settings import Settings
from versus_proxy.tokens.vocabulary import from_models_own

TEXT = code(300) + " 合計 <|im_end|> 🙂"


async def error_of_count(proxy, model="mac"):
    """By how many tokens our count is above the server's. None if it is an estimate."""
    counted = (await proxy.post("/versus/count", say(model, TEXT))).json
    actual = (await proxy.chat(say(model, TEXT))).json["prompt_eval_count"]
    return counted["prompt_tokens"] - actual if counted["count"] == "exact" else None


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("mac:latest", "manifests/registry.ollama.ai/library/mac/latest"),
        ("Me/Mac:27B-mlx", "manifests/registry.ollama.ai/Me/Mac/27B-mlx"),
        ("localhost:5000/me/mac:t", "manifests/localhost:5000/me/mac/t"),
        ("localhost:5000/me/mac:t", "manifests-v2/localhost%3A5000/me/mac/t"),
        ("mac:latest", "manifests-v2/ollama.com/library/mac/latest"),
    ],
)
async def test_it_is_found_under_any_name(start_proxy, store, smollm_json, name, place):
    digest = store.write(place, store.manifest(smollm_json))
    assert await error_of_count(await start_proxy(MlxOllama(smollm_json, digest, name)), name) == 0


async def test_the_usual_folder_needs_no_variable(start_proxy, store, smollm_json, monkeypatch, tmp_path):
    monkeypatch.delenv("OLLAMA_MODELS")
    monkeypatch.setenv("HOME", str(tmp_path))
    store.folder = tmp_path / ".ollama/models"
    assert await error_of_count(await start_proxy(MlxOllama(smollm_json, store.blob(store.manifest(smollm_json))))) == 0


@pytest.mark.parametrize("is_inline", [False, True])
async def test_of_several_variants_the_one_that_runs_is_taken(start_proxy, store, smollm_json, is_inline):
    manifest = store.manifest(smollm_json)
    digest = store.write("elsewhere", manifest) if is_inline else store.blob(manifest)
    variants = [{"digest": f"sha256:{'1' * 64}"}, json.loads(manifest) if is_inline else {"digest": f"sha256:{digest}"}]
    store.write("manifests-v2/ollama.com/library/mac/latest", json.dumps({"manifests": variants}).encode())
    ollama = MlxOllama(smollm_json, digest)
    ollama.tags[0]["details"]["runner"] = "mlx"
    ollama.tags.insert(0, {"name": "mac:latest", "digest": "1" * 64, "details": {"format": "gguf", "runner": "ggml"}})
    ollama.show["manifests"] = [{"runner": "ggml"}, {"runner": "mlx", "selected": True}]
    proxy = await start_proxy(ollama)
    await proxy.get("/v1/models"), await proxy.get("/api/tags")
    assert await error_of_count(proxy) == 0 and not any("runner" in sent for sent in ollama.generations)


@pytest.mark.parametrize("fault", ["another manifest", "damaged blob", "no manifest", "not a tokenizer"])
async def test_what_is_not_the_servers_model_is_not_taken(start_proxy, store, smollm_json, tmp_path, fault):
    (tmp_path / "other.json").write_text("[]")
    manifest = store.manifest(tmp_path / "other.json" if fault == "not a tokenizer" else smollm_json)
    digest = store.write(
        "manifests/registry.ollama.ai/library/mac/latest", b"[" if fault == "no manifest" else manifest
    )
    if fault == "damaged blob":
        store.write(f"blobs/sha256-{store.blob(smollm_json.read_bytes())}", smollm_json.read_bytes() + b" ")
    proxy = await start_proxy(MlxOllama(smollm_json, "2" * 64 if fault == "another manifest" else digest))
    assert await error_of_count(proxy) is None and "OLLAMA_MODELS" in proxy.logged("estimates")[0]["fix"]


async def test_a_start_token_is_counted_where_the_runner_adds_one(start_proxy, store, smollm_json):
    digest = store.blob(store.manifest(smollm_json, add_bos_token=True))
    # The stand-in adds none.
    assert await error_of_count(await start_proxy(MlxOllama(smollm_json, digest))) == 1


@pytest.mark.parametrize("name", ["qwen35", "gemma-4"])
def test_the_counts_are_llama_cpps_on_the_same_vocabulary(tokenizer_json, name):
    counter = from_models_own(tokenizer_json(name), adds_start=False)
    texts = vocabulary_file(name).with_suffix(".gguf.inp").read_bytes().decode()
    texts = texts.removesuffix("\n__ggml_vocab_test__\n").split("\n__ggml_vocab_test__\n")
    expected = vocabulary_file(name).with_suffix(".gguf.out").read_text().splitlines()
    assert [counter.count(text) for text in texts] == [len(ids.split()) for ids in expected] and len(texts) > 40


async def test_a_recording_verifies_and_replays_with_no_store(
    start_proxy, aiohttp_server, store, smollm_json, tmp_path
):
    ollama = MlxOllama(smollm_json, store.blob(store.manifest(smollm_json)), default=4096)
    proxy = await start_proxy(ollama, record=tmp_path / "kept")
    replies = [await proxy.chat(agent_chat("mac", rounds)) for rounds in (1, 9)]
    await proxy.client.close()
    store.folder.rename(tmp_path / "gone")
    assert [check.changes async for check in Verifier(Recording(tmp_path / "kept"), Settings()).checks()] == [{}, {}]
    behind = await start_proxy(await replayed(aiohttp_server, tmp_path / "kept"))
    again = await behind.chat(agent_chat("mac", 9))
    assert again.headers["X-Versus-Prompt-Tokens"] == replies[1].headers["X-Versus-Prompt-Tokens"]


async def test_doctor_says_which_way_a_model_of_a_real_store_is_counted(own_ollama, monkeypatch):
    (own_ollama.home / "Modelfile").write_text(f"FROM {Recipe(kind='smollm').weights()}\n{CHATML}")
    command = [own_ollama.binary, "create", "--experimental", "Me/mac", "-f", own_ollama.home / "Modelfile"]
    subprocess.run(command, env=own_ollama.environ, capture_output=True, check=True)

    async def examined():
        return json.loads((await run_command("doctor", "me/mac", "--upstream", own_ollama.url, "--json")).stdout)[
            "models"
        ][0]

    without = await examined()
    assert without["tokenizer"] == "estimate" and any("Set OLLAMA_MODELS" in one["fix"] for one in without["findings"])
    monkeypatch.setenv("OLLAMA_MODELS", str(own_ollama.home / "models"))
    assert (await examined())["tokenizer"] == "its tokenizer.json"
