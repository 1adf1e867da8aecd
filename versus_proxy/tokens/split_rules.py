"""How each family of byte-level vocabularies splits text into words, and which rule a model runs with."""

from dataclasses import dataclass, replace

_ENDINGS = "'s|'t|'re|'ve|'m|'ll|'d"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = rf"{_ENDINGS}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+"
_DIGIT = r"\p{N}"
_DIGITS = r"\p{N}{1,3}"
_ASIAN = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"


def _words(number: str, letter: str = r"\p{L}", marks: str = "") -> str:
    return rf"(?i:{_ENDINGS})|{_LEAD}{letter}+|{number}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(number: str, ending: str = "") -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


@dataclass(frozen=True, slots=True)
class Rule:
    """A way to split text into words. Each pattern splits the pieces that the pattern before it left."""

    patterns: tuple[str, ...]
    # A word that is in the vocabulary is one token, whatever the merges would make of it.
    whole_words: bool = False
    adds_start: bool = False


RULES = {
    "qwen2": Rule((_words(_DIGIT),)),
    "qwen35": Rule((_words(_DIGIT, r"[\p{L}\p{M}]", r"\p{M}"),)),
    "llama-bpe": Rule((_words(_DIGITS),), whole_words=True, adds_start=True),
    "glm4": Rule((_words(_DIGITS),), whole_words=True),
    "dbrx": Rule((_words(_DIGITS),)),
    "gpt-4o": Rule((_cased_words(_DIGITS, f"(?i:{_ENDINGS})?"),)),
    "tekken": Rule((_cased_words(_DIGIT),), whole_words=True, adds_start=True),
    "deepseek-v3": Rule(
        (
            _DIGITS,
            "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
            r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES,
        )
    ),
    "deepseek-llm": Rule(
        (
            r"[\r\n]",
            r"\s?[\p{Lu}\p{Ll}\p{Lt}]+",
            "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
            r"\s+$",
            _ASIAN,
            r"\p{N}+",
        )
    ),
    "deepseek-coder": Rule((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _ASIAN, _DIGIT)),
    "starcoder": Rule((_DIGIT, _GPT2)),
    "gpt-2": Rule((_GPT2,)),
    "falcon": Rule((r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}")),
    "default": Rule((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
}

_OTHER_NAMES = {
    "qwen2": ("deepseek-r1-qwen", "stablelm2", "hunyuan", "megrez", "solar-open", "grok-2"),
    "llama-bpe": ("llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2"),
    "glm4": ("glm5",),
    "dbrx": ("smaug-bpe", "chatglm-bpe"),
    "gpt-4o": ("llama4", "minimax-m2"),
    "tekken": ("pixtral",),
    "deepseek-v3": ("hunyuan-dense",),
    "starcoder": ("refact", "command-r", "smollm", "codeshell", "exaone"),
    "gpt-2": ("phi-2", "mpt", "olmo", "jais", "mellum", "exaone4"),
}
# Ollama's own builds of these carry no rule, or a wrong one, and it goes by the architecture.
_BY_ARCHITECTURE = {"gptoss": "gpt-4o", "mistral3": "tekken", "glm4moelite": "glm4", "llama4": "gpt-4o"}
_GO_FAMILIES = ("qwen3", "qwen25vl", "gptoss", "gpt-oss", "deepseek2", "mistral3", "llama4", "glm4moelite", "gemma")


def uses_go_tokenizer(architecture: str, llama_server: bool) -> bool:
    """True if Ollama runs its own Go tokenizer, as it does for new families until it has llama-server."""
    return not llama_server and architecture.startswith(_GO_FAMILIES)


def likely_rule(declared: str, architecture: str, llama_server: bool) -> str:
    if architecture.startswith("qwen") and uses_go_tokenizer(architecture, llama_server):
        return "qwen2"
    if declared == "qwen35" and not llama_server:
        # The llama.cpp inside these versions doesn't know the rule.
        return "default"
    name = next((name for name, others in _OTHER_NAMES.items() if declared in others), declared)
    if name in RULES and name != "default":
        return name
    return _BY_ARCHITECTURE.get(architecture, "default")


def rule_named(name: str, architecture: str, llama_server: bool) -> Rule:
    rule = RULES.get(name, RULES["default"])
    return replace(rule, whole_words=True) if uses_go_tokenizer(architecture, llama_server) else rule
