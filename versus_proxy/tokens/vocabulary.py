"""Builds a tokenizer: from the vocabulary that a server serves, or from what the `tokenizer` setting names."""

import re
from base64 import b64decode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, CompiledTokenizer, Regex, Tokenizer, models, normalizers, pre_tokenizers

from versus_proxy.chat import Json
from versus_proxy.tokens.counter import ESTIMATE, TokenCounter, TokenizerError
from versus_proxy.tokens.split_rules import RULES, Rule, likely_rule, rule_named, uses_go_tokenizer

SPACE = "▁"
# GGUF's unknown, control and user-defined types, which match as whole strings wherever they stand.
LITERAL_TYPES = (2, 3, 4)
# llama-server takes these for control tokens whatever their type. Qwen has an ordinary </s>.
END_TOKENS = ("</s>", "<eos>", "<|end|>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<EOT>")

_TAG = re.compile(r"<\S{3,}>|\[/?[A-Z_]{3,}\]")
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]

# GGUF's keys for a whole tokenizer.json and for the start token, under which a recording holds an MLX model's.
WHOLE_FILE = "tokenizer.huggingface.json"
ADDS_START = "tokenizer.ggml.add_bos_token"
MODELS_OWN = "its tokenizer.json"

FILE_ENDINGS = (".json", ".tiktoken", ".model")
BYTE_VALUES = 256


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """Builds the tokenizer that Ollama runs for one model."""

    info: Json
    llama_server: bool

    def get(self, key: str, default: object = None) -> Any:
        return self.info.get(f"tokenizer.ggml.{key}", default)

    @property
    def architecture(self) -> str:
        return str(self.info.get("general.architecture"))

    @property
    def kind(self) -> str:
        # Ollama's own builds of Gemma 4 call themselves SentencePiece.
        return "gemma4" if "gemma4" in (self.get("pre"), self.architecture) else str(self.get("model"))

    @property
    def in_go(self) -> bool:
        """True if Ollama's own Go tokenizer runs this vocabulary."""
        return uses_go_tokenizer(self.architecture, self.llama_server)

    def likely_rule(self) -> str | None:
        if self.kind != "gpt2":
            return None
        return likely_rule(self.get("pre", ""), self.architecture, self.llama_server)

    def name(self, rule: str | None = None) -> str:
        names = {
            "gpt2": f"BPE ({rule or self.likely_rule()})",
            "llama": "SentencePiece",
            "gemma4": "Gemma 4",
            "pieces": "the server's",
        }
        return names.get(self.kind, ESTIMATE)

    def rule(self, name: str | None) -> Rule:
        return rule_named(name or "default", self.architecture, self.llama_server)

    def tokenizer(self, rule: str | None) -> CompiledTokenizer:
        if not self.get("tokens"):
            raise TokenizerError("Ollama serves no vocabulary for this model")
        if self.kind not in ("gpt2", "llama", "gemma4"):
            raise TokenizerError(f"vocabularies of the kind {self.kind!r} are not supported")
        try:
            ids = self._ids()
            tokenizer = self._byte_level(ids, self.rule(rule)) if self.kind == "gpt2" else self._character_level(ids)
            tokenizer.add_tokens([AddedToken(token, normalized=False) for token in self._literals()])
            return tokenizer.compile()
        except (ValueError, TypeError) as error:
            raise TokenizerError(f"the vocabulary can't be used: {error}") from None

    def counter(self, rule: str | None) -> TokenCounter:
        usually_adds_start = self.kind == "llama" or self.rule(self.likely_rule()).adds_start
        declared = self.get("add_bos_token", usually_adds_start)
        forced = self.kind == "gemma4" and not self.in_go
        strips = self.llama_server and (forced or self.get("add_bos_token"))
        start_tokens = 1 if declared or forced else 0
        end_tokens = 1 if self.get("add_eos_token") else 0
        tokenizer = self.tokenizer(rule)
        return TokenCounter(
            name=self.name(rule),
            tokenize=lambda text: len(tokenizer.encode(text)),
            rule=rule,
            added=start_tokens + end_tokens,
            stripped="<bos>" if strips else "",
        )

    def _literals(self) -> list[str]:
        typed = zip(self.get("tokens"), self.get("token_type") or (), strict=False)
        by_text = END_TOKENS if self.kind == "gpt2" and self.llama_server else ()
        return [token for token, kind in typed if token and (kind in LITERAL_TYPES or token in by_text)]

    def _ids(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.get("tokens"))}

    def _byte_level(self, ids: dict[str, int], rule: Rule) -> Tokenizer:
        tokenizer = Tokenizer(models.BPE(ids, self._merges(ids), byte_level=True, ignore_merges=rule.whole_words))
        splits = [pre_tokenizers.Split(Regex(pattern)) for pattern in rule.patterns]
        tokenizer.pre_tokenizer = splits[0] if len(splits) == 1 else pre_tokenizers.Sequence(splits)
        return tokenizer

    def _character_level(self, ids: dict[str, int]) -> Tokenizer:
        gemma4 = self.kind == "gemma4"
        merges = self._merges(ids) if gemma4 else self._by_score(ids)
        tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
        steps: list[normalizers.Normalizer] = [normalizers.Replace(" ", SPACE)]
        if not gemma4 and self.get("add_space_prefix", not self.architecture.startswith("gemma")):
            steps.insert(0, normalizers.Prepend(SPACE))
        tokenizer.normalizer = normalizers.Sequence(steps)
        if gemma4:
            tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\n+"))
        return tokenizer

    def _merges(self, ids: dict[str, int]) -> list[tuple[str, str]]:
        merges = []
        for merge in self.get("merges") or ():
            left, _, right = merge.partition(" ")
            if left in ids and right in ids and left + right in ids:
                merges.append((left, right))
        return merges

    def _by_score(self, ids: dict[str, int]) -> list[tuple[str, str]]:
        """Derive merges for SentencePiece, which joins the neighbours whose union scores highest."""
        scores = self.get("scores") or [0] * len(self.get("tokens"))
        # Runs of spaces share one score, and the leftmost join wins, so the longer token goes first.
        best_first = sorted(ids, key=lambda token: (-scores[ids[token]], -len(token)))
        return [pair for token in best_first for pair in halves(token, ids)]


def from_vocabulary(model_info: Json, *, llama_server: bool, rule: str | None = None) -> TokenCounter:
    if WHOLE_FILE in model_info:
        return from_models_own(model_info[WHOLE_FILE], adds_start=bool(model_info.get(ADDS_START)))
    vocabulary = Vocabulary(model_info, llama_server)
    if vocabulary.kind == "pieces":
        return from_pieces(vocabulary.name(), vocabulary.get("tokens"))
    return vocabulary.counter(rule or vocabulary.likely_rule())


def from_models_own(file: Path | str, *, adds_start: bool) -> TokenCounter:
    """Load an MLX model's tokenizer.json, from its path or its text."""
    try:
        tokenizer = Tokenizer.from_file(file) if isinstance(file, Path) else Tokenizer.from_str(file)
        return replace(_hugging_face(MODELS_OWN, tokenizer), added=int(adds_start))
    # The library has no error of its own.
    except Exception as error:
        raise TokenizerError(f"the model's tokenizer.json can't be used: {error}") from None


def from_pieces(name: str, pieces: list[str] | None) -> TokenCounter:
    """Build a tokenizer from the tokens' texts alone. Their order stands in for the merges."""
    if not pieces:
        raise TokenizerError("the server gives no vocabulary for this model")
    whole = dict.fromkeys(piece for piece in pieces if piece and "\ufffd" not in piece)
    ids = {piece: number for number, piece in enumerate(dict.fromkeys([*whole, *_BYTES]))}
    merges = [pair for piece in whole for pair in halves(piece, ids)]
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(RULES["dbrx"].patterns[0]))
    tokenizer.add_tokens([AddedToken(piece, normalized=False) for piece in whole if _TAG.fullmatch(piece)])
    compiled = tokenizer.compile()
    return TokenCounter(name, lambda text: len(compiled.encode(text)), added=1)


def halves(token: str, ids: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    for at in range(1, len(token)):
        if token[:at] in ids and token[at:] in ids:
            yield token[:at], token[at:]


def from_name(name: str) -> TokenCounter:
    """Load a tokenizer.json, a tiktoken rank file, a tiktoken encoding or a Hugging Face repo."""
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
