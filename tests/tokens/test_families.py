"""Every family against the tokens that llama.cpp expects, on the vocabulary as Ollama serves it."""

import pytest

from tests.conversations import code
from tests.lab.models import vocabulary_file
from versus_proxy.tokens.counter import estimate
from versus_proxy.tokens.vocabulary import Vocabulary

BREAK = "\n__ggml_vocab_test__\n"
FAMILIES = "command-r deepseek-coder deepseek-llm falcon gemma-4 gpt-2 llama-bpe llama-spm mpt phi-3 qwen2 qwen35 refact starcoder"  # noqa: E501


@pytest.mark.parametrize("family", FAMILIES.split())
def test_the_tokens_are_llama_cpps(ollama, family):
    path = vocabulary_file(family)
    ollama.add_file("vocabulary", path)
    vocabulary = Vocabulary(ollama.call("/api/show", {"model": "vocabulary", "verbose": True})["model_info"], True)
    ollama.delete("vocabulary")
    tokenizer = vocabulary.tokenizer(vocabulary.likely_rule())

    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(BREAK).split(BREAK)
    expected = [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    assert len(texts) == len(expected) > 40
    assert [tokenizer.encode(text).ids for text in texts] == expected
    assert estimate().count(code(2000)) >= len(tokenizer.encode(code(2000))) * 0.9
