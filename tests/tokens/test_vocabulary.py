from base64 import b64encode

import pytest
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from versus_proxy.tokens import counter as counter_module
from versus_proxy.tokens.counter import TokenCounter, TokenizerError
from versus_proxy.tokens.split_rules import RULES, likely_rule
from versus_proxy.tokens.vocabulary import from_name, from_vocabulary
from versus_proxy.upstream.model import features_of

OLD, NEW = (features_of(version).llama_server for version in ("0.24.0", "0.33.0"))


def vocabulary(kind, architecture="llama", **more):
    tokens = ["<bos>", "▁", "a", "aa", *(f"<0x{byte:02X}>" for byte in range(256))]
    entries = {"model": kind, "tokens": tokens, "token_type": [3], "merges": ["a a"], **more}
    return {"general.architecture": architecture} | {f"tokenizer.ggml.{key}": value for key, value in entries.items()}


@pytest.mark.parametrize(
    ("declared", "architecture", "version", "rule"),
    [
        ("qwen35", "qwen35", OLD, "qwen2"),
        ("qwen35", "llama", OLD, "default"),
        ("qwen35", "qwen35", NEW, "qwen35"),
        ("default", "gptoss", NEW, "gpt-4o"),
        ("", "mistral3", OLD, "tekken"),
        ("deepseek-r1-qwen", "qwen2", OLD, "qwen2"),
        ("never-heard-of", "llama", NEW, "default"),
    ],
)
def test_the_rule_is_the_one_that_this_ollama_uses(declared, architecture, version, rule):
    assert likely_rule(declared, architecture, version) == rule


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("gpt-4o", ["get", "Name's", " ", "123", "4", "你好", "()\n/"]),
        ("tekken", ["get", "Name", "'s", " ", "1", "2", "3", "4", "你好", "()\n/"]),
        ("glm4", ["getName", "'s", " ", "123", "4", "你好", "()\n", "/"]),
        ("deepseek-v3", ["getName", "'s", " ", "123", "4", "你好", "()\n", "/"]),
    ],
)
def test_rules_with_no_public_test_vocabulary_split_as_their_families_do(rule, words):
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(["?", *words])}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(p)) for p in RULES[rule].patterns])
    assert tokenizer.compile().tokenize("".join(words)) == words


@pytest.mark.parametrize("version", [OLD, NEW])
def test_gemma_4_has_one_start_token_whoever_adds_it(version):
    counter = from_vocabulary(vocabulary("llama", "gemma4", add_bos_token=False), llama_server=version)
    assert (counter.name, counter.count_prompt("<bos>aa")) == ("Gemma 4", 2)


def test_half_an_emoji_counts_as_the_replacement_character():
    counter = from_vocabulary(vocabulary("llama"), llama_server=NEW)
    assert counter.count("\ud83d") == counter.count("\ufffd") == 4


@pytest.mark.parametrize(("info", "cause"), [({}, "no vocabulary"), (vocabulary("bert"), "'bert'")])
def test_an_unusable_vocabulary_says_why(info, cause):
    with pytest.raises(TokenizerError, match=cause):
        from_vocabulary(info, llama_server=NEW)


def test_a_text_is_tokenized_once_and_the_memory_for_that_is_bounded(monkeypatch):
    monkeypatch.setattr(counter_module, "KEPT_COUNTS", 2)
    seen = []
    counter = TokenCounter("noting", lambda text: seen.append(text) or 1)
    for text in "aabca":
        counter.count(text)
    assert seen == ["a", "b", "c", "a"]


def test_a_tokenizer_json_is_named_by_its_path_or_its_folder(tmp_path):
    Tokenizer(models.BPE({"a": 0, "aa": 1}, [("a", "a")])).save(tmp_path / "tokenizer.json")
    assert [from_name(str(path)).count("aaaaa") for path in (tmp_path, tmp_path / "tokenizer.json")] == [3, 3]


def test_a_rank_file_saved_on_windows_works(tmp_path):
    tokens = [*(bytes([byte]) for byte in range(256)), b"aa"]
    (tmp_path / "r.tiktoken").write_bytes(b"".join(b"%s %d\r\n" % (b64encode(t), n) for n, t in enumerate(tokens)))
    assert from_name(str(tmp_path / "r.tiktoken")).count("aaaaa") == 3


@pytest.mark.parametrize("name", ["missing/tokenizer.json", "missing.tiktoken", "no_such_encoding"])
def test_a_name_that_leads_nowhere_is_in_the_error(name):
    with pytest.raises(TokenizerError, match=name):
        from_name(name)
