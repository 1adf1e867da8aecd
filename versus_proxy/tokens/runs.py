"""How Ollama's Go tokenizer counts a long run of one character, such as a rule line.

In a run, every pair of neighbours is the same merge. Other tokenizers join them from the left. This one joins them in
the order of its heap, which leaves odd pieces between, so a line of 80 `=` is 7 tokens where they have 2.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, count
from string import ascii_letters

import regex

# A short run of spaces or line breaks is one token of the vocabulary.
_RUN = regex.compile(r"([^\w\s]{1,2}|_)\1{3,}+|(\s)\2{31,}+|\n{8,}+")
# Base64 has these wherever its data has zeros.
_LETTER_RUNS = {letter * 12: regex.compile(f"{letter}{{12,}}") for letter in ascii_letters}
_SPELLING = regex.compile(r"[A-Za-z0-9]")
# How far around a run its word is looked for.
LONGEST_LINE = 2000
# Merging in Python is slow, so beyond this much of one text the usual count stands.
MOST_CHARACTERS = 20_000
KEPT_WORDS = 2048


class Runs:
    """Finds the words of a text that hold a run, and counts them as that tokenizer does."""

    def __init__(
        self, ids: Mapping[str, int], merges: list[tuple[str, str]], pattern: str, literals: list[str]
    ) -> None:
        """`literals` are the tokens that match as whole strings, and so end a word."""
        self._literal = regex.compile(r"\L<literals>", literals=literals or ["\0"])
        # These few of the vocabulary are all that a run can use.
        self._words = {token for token in ids if not _SPELLING.search(token) or _is_one_character(token)}
        self._ranks = {pair: rank for rank, pair in enumerate(merges) if "".join(pair) in self._words}
        self._split = regex.compile(pattern)
        self._tokens = lru_cache(KEPT_WORDS)(self._merge)

    def extra_tokens(self, text: str, usual_count: Callable[[str], int]) -> int:
        """How many more tokens `text` has than `usual_count` gives it."""
        words = _runs_of_letters(text)
        if _RUN.search(text):
            words = chain(words, *map(self._words_with_runs, self._literal.split(text)))
        extra: dict[str, int] = {}
        total = 0
        spare = MOST_CHARACTERS
        for word in words:
            if word not in extra and len(word) <= spare:
                spare -= len(word)
                extra[word] = self._tokens(word) - usual_count(word)
            total += extra.get(word, 0)
        return total

    def _words_with_runs(self, text: str) -> Iterator[str]:
        end = 0
        while run := _RUN.search(text, end):
            earliest = max(end, run.start() - LONGEST_LINE)
            start = max(earliest, text.rfind("\n", earliest, run.start()) + 1)
            for word in self._split.finditer(text, start, run.end() + LONGEST_LINE):
                if word.end() <= run.start():
                    continue
                if not _SPELLING.search(word[0]):
                    yield word[0]
                if word.end() >= run.end():
                    end = word.end()
                    break
            end = max(end, run.end())

    def _merge(self, word: str) -> int:
        pieces = [_BYTES[byte] for byte in word.encode()]
        if "".join(pieces) in self._words:
            return 1
        before = list(range(-1, len(pieces) - 1))
        after = list(range(1, len(pieces) + 1))
        heap = _Heap()

        def offer(left: int, right: int) -> None:
            if left >= 0 and right < len(pieces):
                rank = self._ranks.get((pieces[left], pieces[right]))
                if rank is not None:
                    heap.push((rank, left, right, pieces[left] + pieces[right]))

        for left in range(len(pieces) - 1):
            offer(left, left + 1)
        while heap.entries:
            _, left, right, merged = heap.pop()
            if not pieces[left] or not pieces[right] or pieces[left] + pieces[right] != merged:
                continue
            pieces[left] = merged
            pieces[right] = ""
            after[left] = after[right]
            if after[left] < len(pieces):
                before[after[left]] = left
            offer(before[left], left)
            offer(left, after[left])
        return sum(1 for piece in pieces if piece)


def _is_one_character(token: str) -> bool:
    return not token.strip(token[0])


def _runs_of_letters(text: str) -> Iterator[str]:
    """Without the letters around them, which would take the whole vocabulary, so their count is only near."""
    for shortest, run in _LETTER_RUNS.items():
        if shortest in text:
            yield from run.findall(text)


_Entry = tuple[int, int, int, str]


class _Heap:
    """A textbook binary heap on the rank alone. heapq breaks ties another way, and the ties are the point."""

    def __init__(self) -> None:
        self.entries: list[_Entry] = []

    def push(self, entry: _Entry) -> None:
        entries = self.entries
        at = len(entries)
        entries.append(entry)
        while at > 0 and entries[(at - 1) // 2][0] > entry[0]:
            entries[at] = entries[(at - 1) // 2]
            at = (at - 1) // 2
        entries[at] = entry

    def pop(self) -> _Entry:
        entries = self.entries
        top = entries[0]
        sinking = entries.pop()
        at = 0
        while 2 * at + 1 < len(entries):
            child = 2 * at + 1
            if child + 1 < len(entries) and entries[child + 1][0] < entries[child][0]:
                child += 1
            if entries[child][0] >= sinking[0]:
                break
            entries[at] = entries[child]
            at = child
        if entries:
            entries[at] = sinking
        return top


def _byte_characters() -> list[str]:
    """How a byte-level vocabulary writes each byte: as itself if that is printable, else as the next spare one."""
    latin = [chr(byte) for byte in range(256)]
    spare = map(chr, count(len(latin)))
    return [character if character.isprintable() and character != " " else next(spare) for character in latin]


_BYTES = _byte_characters()
