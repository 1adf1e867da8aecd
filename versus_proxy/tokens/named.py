"""A tokenizer that a setting names, for models whose vocabulary Ollama doesn't serve."""

from base64 import b64decode
from pathlib import Path

from tokenizers import Tokenizer

from versus_proxy.tokens.counter import TokenCounter, TokenizerError
from versus_proxy.tokens.split_rules import RULES

FILE_ENDINGS = (".json", ".tiktoken", ".model")
BYTE_VALUES = 256


def from_name(name: str) -> TokenCounter:
    """`name` is a tokenizer.json, a tiktoken rank file, a tiktoken encoding or a Hugging Face repo."""
    path = Path(name).expanduser()
    try:
        if path.is_dir():
            return _hugging_face(name, Tokenizer.from_file(path / "tokenizer.json"))
        if path.suffix == ".json":
            return _hugging_face(name, Tokenizer.from_file(path))
        if path.is_file() or path.suffix in FILE_ENDINGS:
            return _tiktoken(name, path)
        if "/" in name:
            return _hugging_face(name, Tokenizer.from_pretrained(name))
        return _tiktoken(name, None)
    # Three libraries and the network are behind this, each with errors of its own.
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise TokenizerError(f"{name}: {first_line}") from None


def _hugging_face(name: str, tokenizer: Tokenizer) -> TokenCounter:
    tokenizer.truncation = None
    tokenizer.padding = None
    compiled = tokenizer.compile()
    added = len(compiled.encode(""))
    return TokenCounter(name, lambda text: len(compiled.encode(text, add_special_tokens=False)), added=added)


def _tiktoken(name: str, rank_file: Path | None) -> TokenCounter:
    import tiktoken

    if rank_file is None:
        encoding = tiktoken.get_encoding(name)
    else:
        lines = (line.split() for line in rank_file.read_bytes().splitlines() if line.strip())
        ranks = {b64decode(token): int(rank) for token, rank in lines}
        if not all(bytes([byte]) in ranks for byte in range(BYTE_VALUES)):
            raise TokenizerError("a rank file must have a token for every byte")
        encoding = tiktoken.Encoding(name, pat_str=RULES["dbrx"].patterns[0], mergeable_ranks=ranks, special_tokens={})
    # A rank file has neither its split rule nor its special tokens, so its counts are only near.
    return TokenCounter(name, lambda text: len(encoding.encode(text, allowed_special="all")), exact=rank_file is None)
