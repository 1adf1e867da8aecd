import json
from pathlib import Path

import pytest

from tests.cli.helpers import run_command
from tests.conversations import say
from tests.status.helpers import failing
from tests.upstreams import StandIn, Tap, last, piece, replying
from versus_proxy.diagnose.examination import Architecture


async def doctor(upstream, *arguments):
    result = await run_command("doctor", "--upstream", upstream, "--json", *arguments)
    return result.exit_code, json.loads(result.stdout)


def messages(model):
    return " ".join(finding["message"] for finding in model["findings"])


async def test_it_loads_nothing_unless_asked_and_then_learns_the_window(own_ollama):
    code, report = await doctor(own_ollama.url)
    caller = next(model for model in report["models"] if model["model"] == "caller:latest")
    assert (code, own_ollama.call("/api/ps")["models"]) == (0, [])
    assert (caller["trained_length"], caller["vscode_assumes"], caller["window_source"]) == (131072, 131072, "assumed")
    assert (caller["tools"], caller["hybrid"], caller["kv_bytes_per_1k"]) == (True, False, 64 * 2 * 1024)

    (loaded,) = (await doctor(own_ollama.url, "--load", "caller"))[1]["models"]
    assert (loaded["window"], loaded["window_source"], loaded["budget"]) == (4096, "server default", 3072)
    assert loaded["count_check"]["ours"] == loaded["count_check"]["ollama"] > 100
    text = (await run_command("doctor", "--upstream", own_ollama.url)).output
    assert "VS Code plans for 131,072 tokens and Ollama drops all beyond 4,096" in text and "Fix: " in text


async def test_a_wrong_count_and_a_spill_are_found(ollama, aiohttp_server):
    tap = Tap(ollama.url)
    tap.edit["/api/chat"] = lambda reply: reply | {"prompt_eval_count": 9000}
    tap.edit["/api/ps"] = lambda ps: {"models": [model | {"size": 100, "size_vram": 75} for model in ps["models"]]}
    code, report = await doctor((await aiohttp_server(tap.app)).make_url(""), "--load", "talker")
    assert code == 1 and "Ollama counts 9,000" in messages(report["models"][0])
    assert "25% of it has spilled" in messages(report["models"][0])


async def test_it_reports_the_running_proxys_window(ollama, live_proxy, monkeypatch):
    monkeypatch.setenv("VERSUS_PORT", str((await live_proxy(context_length="64k")).client.port))
    monkeypatch.setenv("VERSUS_UPSTREAM", ollama.url)
    (model,) = json.loads((await run_command("doctor", "talker", "--json")).stdout)["models"]
    assert (model["window"], model["window_source"]) == (65536, "running proxy")


async def test_an_unknown_model_is_a_problem(ollama):
    code, report = await doctor(ollama.url, "absent")
    assert code == 1 and "not found" in messages(report)


@pytest.mark.parametrize(("version", "advice"), [("0.9.6", "--context-length"), ("0.10.0", "doctor --load")])
async def test_the_fix_for_an_unknown_window_works_on_that_ollama(aiohttp_server, version, advice):
    upstream = StandIn()
    upstream.answers["/api/version"] = {"version": version}
    (model,) = (await doctor((await aiohttp_server(upstream.app)).make_url("")))[1]["models"]
    (finding,) = (finding for finding in model["findings"] if "default window" in finding["message"])
    assert advice in finding["fix"]


async def test_names_stay_text(aiohttp_server):
    upstream = StandIn()
    upstream.answers["/api/tags"]["models"][0]["name"] = "[red]x[/]\x1b[2J"
    output = (await run_command("doctor", "--upstream", (await aiohttp_server(upstream.app)).make_url(""))).output
    assert "[red]x[/]\\x1b[2J" in output and "counts are estimates" in output


@pytest.mark.parametrize("command", [["doctor"], ["probe", "m"], ["pin", "m"], ["setup", "codex"]])
async def test_with_ollama_down_every_command_says_why(unused_tcp_port, command):
    result = await run_command(*command, "--upstream", f"127.0.0.1:{unused_tcp_port}")
    assert result.exit_code == 1 and "connection refused" in result.output
    assert command != ["doctor"] or all(case in result.output for case in ("Windows:", "WSL:", "Docker:"))


@pytest.mark.parametrize(
    ("name", "keys", "layers"),
    [
        ("llama", {}, 12),
        ("qwen35", {"full_attention_interval": 4}, 3),
        ("gemma3", {}, 2),
        ("gemma4", {"attention.sliding_window_pattern": [True, False] * 6, "attention.shared_kv_layers": 4}, 4),
        ("lfm2", {"attention.head_count_kv": [0, 0, 2] * 4}, 4),
    ],
)
def test_only_full_attention_layers_cost_cache(name, keys, layers):
    keys = {"block_count": 12, "embedding_length": 512, "attention.head_count": 8, "attention.head_count_kv": 2} | keys
    info = {"general.architecture": name} | {f"{name}.{key}": value for key, value in keys.items()}
    assert Architecture(info).kv_bytes(1) == layers * 2 * (64 + 64) * 2


async def stand_in_url(aiohttp_server):
    return (await aiohttp_server(StandIn().app)).make_url("")


async def test_it_says_which_clients_a_window_suits(aiohttp_server):
    url = await stand_in_url(aiohttp_server)
    (model,) = (await doctor(url, "--context-length", "8k"))[1]["models"]
    assert "qwen-code" in model["clients"]["too small"] and "opencode" in model["clients"]["managed"]
    text = (await run_command("doctor", "--upstream", url, "--context-length", "256k")).output
    assert "A window of 262,144 tokens\n  suits as it is: vscode, " in text and "too small" not in text


async def test_it_advises_steady_vscode_for_an_older_extension_until_that_is_set(aiohttp_server, monkeypatch, tmp_path):
    (tmp_path / ".vscode/extensions/ollama.ollama-0.0.8").mkdir(parents=True)
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    url = await stand_in_url(aiohttp_server)
    (finding,) = (await doctor(url))[1]["findings"]
    assert "0.0.8" in finding["message"] and "steady_vscode = true" in finding["fix"]
    monkeypatch.setenv("VERSUS_STEADY_VSCODE", "true")
    assert (await doctor(url))[1]["findings"] == []


async def test_it_shows_what_was_learned_and_the_running_proxys_flags(fake_proxy, monkeypatch):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("Hi"), last(900))
    for window in range(4096, 4101):
        await proxy.chat(say("fake", options={"num_ctx": window}))
    monkeypatch.setenv("VERSUS_PORT", str(proxy.client.port))
    _, report = await doctor(proxy.upstream_url)
    assert "has counted more than we did" in messages(report["models"][0])
    assert report["proxy"] == proxy.url and "conversation 1: A change of num_ctx" in messages(report)


@pytest.mark.parametrize(("status", "words"), [(401, "401 Unauthorized"), (404, "is not Ollama")])
async def test_an_upstream_that_is_no_open_ollama_is_named(aiohttp_server, status, words):
    upstream = StandIn()
    upstream.routes["/api/tags"] = failing("no", status)
    code, report = await doctor((await aiohttp_server(upstream.app)).make_url(""))
    assert code == 1 and words in messages(report)


async def test_a_proxy_with_the_wrong_upstream_is_not_called_absent(fake_proxy, unused_tcp_port, monkeypatch):
    working = await fake_proxy()
    lost = await fake_proxy(f"127.0.0.1:{unused_tcp_port}")
    monkeypatch.setenv("VERSUS_PORT", str(lost.client.port))
    _, report = await doctor(working.upstream_url)
    assert report["proxy"] == lost.url and "is running, but can't use its Ollama" in messages(report)


async def test_a_proxy_that_wants_a_key_does_not_stop_the_report(fake_proxy, monkeypatch):
    proxy = await fake_proxy(api_key="sesame")
    monkeypatch.setenv("VERSUS_PORT", str(proxy.client.port))
    monkeypatch.setenv("VERSUS_UPSTREAM", proxy.upstream_url)
    report = json.loads((await run_command("doctor", "--json")).stdout)
    assert report["models"][0]["model"] == "fake:latest" and "needs its API key" in messages(report)
