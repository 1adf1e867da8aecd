"""`versus-proxy setup CLIENT`."""

import json
import tomllib

import pytest
import yaml

from tests.cli.helpers import run_command
from tests.fixtures import post
from versus_proxy.cli.setup import NAMES
from versus_proxy.clients.leaks import NO_PROXY, WEB_PROXIES
from versus_proxy.clients.setups import CLIENTS, setup_for
from versus_proxy.clients.target import Target
from versus_proxy.clients.vscode import older_extension
from versus_proxy.clients.windows import LEAN_PROMPTS, clients_by_fit, habits_of
from versus_proxy.guard.budget import Budget

USUAL = "http://127.0.0.1:11435"
AGENTS = [name for name in NAMES if name != "aider"]
PARSERS = {"json": json.loads, "toml": tomllib.loads, "yml": yaml.safe_load, "yaml": yaml.safe_load}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    monkeypatch.setattr("versus_proxy.clients.vscode.WINDOWS_HOMES", tmp_path / "Users")
    for name in (*WEB_PROXIES, *NO_PROXY):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.fixture
def setup(ollama):
    def run(client, window, *options):
        flags = ["--upstream", ollama.url, "--model", "caller", "--context-length", window]
        return run_command("setup", client, *flags, *options)

    return run


def parsed(files):
    return [PARSERS[place.rpartition(".")[2]](text) for place, text in files.items()]


def leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


def numbers(files):
    return {int(leaf) for leaf in leaves(parsed(files)) if str(leaf).isdigit()}


async def test_output_saves_utf8_and_never_overwrites(setup, home):
    assert (await setup("codex", "32k", "--output", home)).stdout == ""
    config = tomllib.loads((home / "config.toml").read_bytes().decode())
    (entry,) = json.loads((home / config["model_catalog_json"]).read_bytes())["models"]
    assert (entry["slug"], entry["apply_patch_tool_type"]) == (config["model"], "freeform")

    (home / "config.toml").write_text("mine")
    again = await setup("codex", "32k", "--file", "config.toml", "--output", home / "config.toml")
    assert again.exit_code == 1 and "exists already" in again.output and (home / "config.toml").read_text() == "mine"


async def test_codexs_set_up_works_alone_when_it_is_redirected_to_one_file(setup):
    result = await setup("codex", "32k")
    assert "model_catalog_json" not in tomllib.loads(result.stdout) and "--output" in result.stderr


async def test_claude_codes_set_up_says_what_it_turned_off(setup):
    result = await setup("claude-code", "128k")
    assert json.loads(result.stdout)["permissions"] == {"disableAutoMode": "disable"} and "auto mode" in result.stderr


@pytest.mark.parametrize(
    ("window", "options", "is_lean"),
    [("32k", [], True), ("64k", [], False), ("32k", ["--full"], False), ("128k", ["--lean"], True)],
)
async def test_a_small_window_gets_a_lean_set_up_and_is_told_the_way_back(setup, window, options, is_lean):
    result = await setup("claude-code", window, *options)
    assert ("ScheduleWakeup" in json.loads(result.stdout)["permissions"].get("deny", [])) is is_lean
    assert ("To have them back, add --full" in result.stderr) is is_lean
    assert f"takes about {habits_of('claude-code', lean=is_lean).own_prompt:,}" in result.stderr


def holds(larger, smaller):
    if isinstance(smaller, dict):
        return all(key in larger and holds(larger[key], value) for key, value in smaller.items())
    return larger == smaller


@pytest.mark.parametrize("client", NAMES)
def test_a_lean_set_up_only_adds_settings_so_all_that_was_closed_stays_closed(client):
    lean, full = (
        setup_for(client, Target(USUAL, "m", Budget(32768, 4096), api_key="key", lean=lean)) for lean in (True, False)
    )
    assert all(map(holds, parsed(lean.files), parsed(full.files)))
    assert (lean.files != full.files) == bool(lean.left_out) == (client in LEAN_PROMPTS) and not full.left_out


async def test_clines_lean_set_up_is_one_document_when_it_is_redirected(setup):
    result = await setup("cline", "32k")
    assert "providers" in json.loads(result.stdout) and "global-settings.json" in result.stderr


async def test_it_finds_the_window_that_ollama_uses_by_itself(ollama):
    result = await run_command("setup", "opencode", "--upstream", ollama.url, "--model", "caller", "--honest")
    assert json.loads(result.stdout)["provider"]["versus"]["models"]["caller"]["limit"]["context"] == 4096


@pytest.mark.parametrize("client", AGENTS)
@pytest.mark.parametrize(
    ("window", "kind", "url", "told"),
    [("32k", "managed", f"{USUAL}/p/managed", 262144), ("128k", "honest", USUAL, 131072)],
)
async def test_it_manages_a_small_window_and_is_honest_about_a_large_one(setup, client, window, kind, url, told):
    printed = json.loads((await setup(client, window, "--json")).stdout)
    assert (printed["url"], printed["client_window"], printed["warnings"]) == (url, told, [])
    assert printed["notes"][1].startswith(f"The window is {kind}") and "between summaries" in printed["notes"][1]
    assert numbers(printed["files"]) & {told, told - 4096}
    assert {url, f"{url}/v1"} & set(leaves(parsed(printed["files"])))


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (8192, {"honest": ["aider"], "too small": ["vscode", "qwen-code"]}),
        (65536, {"managed": ["claude-code", "qwen-code", "cline"], "too small": []}),
        (131072, {"managed": [], "too small": []}),
    ],
)
def test_which_clients_a_window_suits(window, expected):
    fits = clients_by_fit(Budget(window, min(4096, window // 4)))
    assert {fit: fits[fit] for fit in expected} == expected
    assert sorted(leaves(fits)) == sorted(NAMES) == sorted(CLIENTS)


@pytest.mark.parametrize(
    ("client", "window", "options", "warning"),
    [
        ("qwen-code", "8k", [], "too small for Qwen Code. Its own prompt takes at least"),
        ("vscode", "16k", [], "only with its tools abridged"),
        ("claude-code", "32k", ["--honest"], "will summarise often"),
        ("claude-code", "32k", ["--on-overflow", "refuse"], "will summarise often"),
        ("codex", "32k", ["--on-overflow", "observe", "--managed"], 'needs on_overflow = "trim"'),
        ("aider", "32k", ["--managed"], "saw only in part"),
    ],
)
async def test_it_warns(setup, client, window, options, warning):
    result = await setup(client, window, *options)
    assert result.exit_code == 0 and warning in result.stderr.partition("Warning: ")[2]


def test_it_warns_of_a_model_without_tools():
    target = Target(USUAL, "plain", Budget(131072, 4096), on_overflow="refuse", capabilities=("completion",))
    assert "can't call tools" in setup_for("codex", target).warnings[0]
    assert setup_for("aider", target).warnings == []


@pytest.mark.parametrize(
    ("settings", "options", "url", "told"),
    [
        ("[profiles.managed]\nclient_window = '100k'", [], f"{USUAL}/p/managed", 102400),
        ("client_window = '100k'", [], USUAL, 102400),
        ("[profiles.web]\nreserve = 1000", ["--profile", "web"], f"{USUAL}/p/web", 32768),
        ("[profiles.web]\nclient_window = '90k'", ["--url", "127.0.0.1:9/p/web/"], "http://127.0.0.1:9/p/web", 92160),
    ],
)
async def test_the_users_own_settings_win(setup, home, settings, options, url, told):
    (home / "own.toml").write_text(settings)
    printed = json.loads((await setup("codex", "32k", "--config", home / "own.toml", "--json", *options)).stdout)
    assert (printed["url"], parsed(printed["files"])[0]["model_context_window"]) == (url, told)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--honest", "--profile", "managed"], "client_window = 262144 in the profile managed"),
        (["--managed", "--profile", "strict"], "needs a client_window above 32,768"),
        (["--file", "config.toml"], "it has chatLanguageModels.json, settings.json"),
        (["--system", "launchd"], "is for `setup service`"),
    ],
)
async def test_it_names_what_cannot_be_had(setup, options, cause):
    result = await setup("vscode", "32k", *options)
    assert result.exit_code != 0 and cause in result.stderr and result.stdout == ""


@pytest.mark.parametrize("client", NAMES)
def test_a_models_name_stays_text(client):
    name = 'hf.co/a"b\\c: #d'
    files = setup_for(client, Target(USUAL, name, Budget(32768, 4096))).files
    assert {name, f"ollama_chat/{name}"} & set(leaves(parsed(files)))


@pytest.mark.parametrize("client", NAMES)
async def test_it_makes_room_for_a_key_without_printing_it(setup, monkeypatch, client):
    monkeypatch.setenv("VERSUS_API_KEY", "sesame")
    result = await setup(client, "32k")
    assert "VERSUS_API_KEY" in result.stdout and "sesame" not in result.output
    assert "versus-localqwen" not in result.stdout


async def test_aider_is_refused_rather_than_trimmed_and_keeps_its_defaults_for_the_model(setup):
    assert "--file .aider.conf.yml or --file .aider.model.settings.yml" in (await setup("aider", "32k")).stderr
    config = yaml.safe_load((await setup("aider", "32k", "--file", ".aider.conf.yml")).stdout)
    assert (config["model"], config["set-env"][0]) == ("ollama_chat/caller", f"OLLAMA_API_BASE={USUAL}/p/strict")
    models = yaml.safe_load((await setup("aider", "32k", "--file", ".aider.model.settings.yml")).stdout)
    assert models == [
        {"name": "aider/extra_params", "extra_params": {"num_ctx": 32768, "api_base": f"{USUAL}/p/strict"}}
    ]


async def test_vscode_leads_with_the_custom_endpoint_and_has_the_running_proxys_numbers(live_proxy):
    proxy = await live_proxy(context_length="64k", profiles={"web": {"reserve": 1000}})
    result = await run_command("setup", "vscode", "--url", proxy.url, "--profile", "web", "--model", "caller", "--json")
    (group,), settings = parsed(json.loads(result.stdout)["files"])
    (model,) = group["models"]
    assert (group["vendor"], model["url"]) == ("customendpoint", f"{proxy.url}/p/web/v1/chat/completions")
    assert (model["maxInputTokens"], model["maxOutputTokens"]) == (64536, 1000)
    assert (model["toolCalling"], model["thinking"], model["vision"]) == (True, True, False)
    assert settings["github.copilot.chat.summarizeAgentConversationHistoryThreshold"] == 64536
    assert settings["ollama.endpoint"] == f"{proxy.url}/p/web"


async def test_the_versus_extension_sees_the_real_window_and_the_trained_length(live_proxy):
    proxy = await live_proxy(context_length="32k", client_window="100k")
    result = await run_command("setup", "vscode", "--url", proxy.url, "--model", "caller", "--file", "settings.json")
    url = json.loads(result.stdout)["versus-localqwen.ollamaUrl"]
    shown = (await post(f"{url}/api/show", {"model": "caller"})).json
    assert shown["model_info"]["llama.context_length"] == 131072 and "32768" in shown["parameters"].split()


@pytest.mark.parametrize(
    ("installed", "older"),
    [
        ([".vscode/extensions/ollama.ollama-0.0.8"], "0.0.8"),
        ([".vscode-server/extensions/Ollama.ollama-0.0.11-linux-x64"], "0.0.11"),
        (["Users/ana/.vscode/extensions/ollama.ollama-0.0.9"], "0.0.9"),
        ([".vscode/extensions/ollama.ollama-0.0.8", ".vscode/extensions/ollama.ollama-0.0.12"], None),
        ([".vscode/extensions/other.ollama-0.0.1", ".vscode/extensions/ollama.ollama-0.1.0"], None),
        ([], None),
    ],
)
def test_an_older_extension_is_found(home, installed, older):
    for folder in installed:
        (home / folder).mkdir(parents=True)
    assert older_extension() == older


@pytest.mark.parametrize("steady", [False, True])
async def test_an_older_extension_gets_advice_until_it_is_taken(live_proxy, home, steady):
    (home / ".vscode/extensions/ollama.ollama-0.0.8").mkdir(parents=True)
    proxy = await live_proxy(context_length="32k", steady_vscode=steady)
    result = await run_command("setup", "vscode", "--url", proxy.url, "--model", "caller")
    assert ("steady_vscode = true" in result.stderr) is not steady


async def test_output_makes_a_folder_and_one_file_alone_needs_no_other(setup, home):
    await setup("codex", "32k", "--output", f"{home}/new/")
    assert len(list((home / "new").iterdir())) == 2
    assert "model_catalog_json" not in tomllib.loads((await setup("codex", "32k", "--file", "config.toml")).stdout)


@pytest.mark.parametrize(("abilities", "inputs"), [(("vision",), ["text", "image"]), ((), ["text"])])
def test_clients_are_told_whether_the_model_sees(abilities, inputs):
    target = Target(USUAL, "m", Budget(32768, 4096), capabilities=abilities)
    (opencode,), (qwen,) = (parsed(setup_for(client, target).files) for client in ("opencode", "qwen-code"))
    assert opencode["provider"]["versus"]["models"]["m"]["modalities"]["input"] == inputs
    assert qwen["modelProviders"]["openai"][0]["generationConfig"]["modalities"] == {"image": "image" in inputs}


@pytest.mark.parametrize(
    ("client", "variables", "warning"),
    [
        ("opencode", {"HTTPS_PROXY": "http://corp:8080", "NO_PROXY": "127.0.0.1", "no_proxy": "corp"}, "Add 127.0.0.1"),
        ("opencode", {"HTTPS_PROXY": "http://corp:8080", "no_proxy": "corp, 127.0.0.1"}, None),
        ("qwen-code", {"QWEN_CODE_SIMPLE": "1"}, "Unset QWEN_CODE_SIMPLE"),
        ("qwen-code", {"QWEN_CODE_SIMPLE": "0"}, None),
    ],
)
async def test_it_names_the_variables_that_beat_its_files(setup, monkeypatch, client, variables, warning):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    warnings = json.loads((await setup(client, "32k", "--json")).stdout)["warnings"]
    assert [one.startswith(warning) for one in warnings] == ([True] if warning else [])
