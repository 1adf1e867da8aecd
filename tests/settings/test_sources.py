import pytest

from versus_proxy.settings import Settings, SettingsError


def test_flags_beat_variables_beat_the_file_beats_ollamas_variable(load):
    ollama = {"OLLAMA_CONTEXT_LENGTH": "1000"}
    ours = ollama | {"VERSUS_CONTEXT_LENGTH": "3000"}
    assert load("", ollama).context_length == 1000
    assert load("context_length = 2000", ollama).context_length == 2000
    assert load("context_length = 2000", ours).context_length == 3000
    assert load("context_length = 2000", ours, context_length="4000").context_length == 4000
    assert load("", {"OLLAMA_CONTEXT_LENGTH": "0"}).context_length is None


@pytest.mark.parametrize("size", ["65536", '"64k"', '"64 K"', '"65,536"', "65_536"])
def test_sizes(load, size):
    assert load(f"context-length = {size}").context_length == 65536


def test_a_file_saved_by_notepad(load):
    assert (
        load(b'\xef\xbb\xbfport = 1\r\n[models."a*"]\r\ncontext_length = "8k"\r\n').for_model("AB").context_length
        == 8192
    )


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("contxt_length = 1", "unknown key 'contxt_length'; did you mean 'context_length'?"),
        ('[models."a"]\ntokeniser = "x"', "models.a: unknown key 'tokeniser'; did you mean 'tokenizer'?"),
        ("[profiles.web]\ndeny_tool = []", "profiles.web: unknown key 'deny_tool'; did you mean 'deny_tools'?"),
        ('[models.a]\ndrop_options = ["numctx"]', "unknown option 'numctx'; did you mean 'num_ctx'?"),
        ('reserve = "lots"', "reserve: 'lots' is not a size"),
        ("reserve = -1", "reserve: Input should be greater than 0"),
        ("context_length = 64k", "is not valid TOML"),
        ('upstream = "ftp://x"', "upstream: not an address"),
        ("port = 1".encode("utf-16"), "is not UTF-8 text"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, toml, message):
    with pytest.raises(SettingsError, match=r"versus\.toml") as error:
        load(toml)
    assert message in str(error.value)


def test_a_tokenizer_file_is_found_beside_the_settings(load, tmp_path):
    (tmp_path / "tokenizer.json").touch()
    assert load('[models.a]\ntokenizer = "tokenizer.json"').for_model("a").tokenizer == str(tmp_path / "tokenizer.json")


def test_a_bad_variable_is_named(load):
    with pytest.raises(SettingsError, match=r"^OLLAMA_CONTEXT_LENGTH: 'big'"):
        load("", {"OLLAMA_CONTEXT_LENGTH": "big"})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gpu", "http://gpu:11434"),
        ("gpu:9", "http://gpu:9"),
        ("http://gpu/", "http://gpu"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9", "http://127.0.0.1:9"),
        ("https://gate/ollama/", "https://gate/ollama"),
    ],
)
def test_an_upstream_is_read_like_ollama_host(typed, meant):
    assert Settings(upstream=typed).upstream == meant
