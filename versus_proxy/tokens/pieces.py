"""A tokenizer from nothing but the tokens' texts, for a server that serves no more and counts close cases itself."""

import re
from collections.abc import Iterator, Mapping

from tokenizers import AddedToken, Regex, Tokenizer, models, pre_tokenizers

from versus_proxy.tokens.counter import TokenCounter, TokenizerError
from versus_proxy.tokens.rules import RULES

_TAG = re.compile(r"<\S{3,}>|\[/?[A-Z_]{3,}\]")
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def from_pieces(name: str, pieces: list[str] | None) -> TokenCounter:
    """Tokens are numbered in the order in which they were merged, so that order stands in for the merges."""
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
