"""A small byte-level vocabulary of our own, for recordings that the project ships."""

import gguf

from tests.conversations import SYSTEM, TASK, WORDS

SPECIAL = ["<|im_start|>", "<|im_end|>"]
TAGS = [f"<{end}{name}>" for name in ("think", "tool_call", "tool_response") for end in ("", "/")]
COMMON = """
a after all an and answer are as assistant at available be block but call calls can current do file follow
following for format from function functions get have if in is it language like lines may multiple must name natural no
normal not of optional or parameter parameters path properties provide question reasoning reply required response second
should specified string system tags tell that the think this to tool tools type user value with within you your
example"""
# A scripted model takes the last ones over.
SPARE = 16


def write(path):
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*map(chr, printable), *map(chr, range(256, 256 + 256 - len(printable)))]
    words = sorted({*WORDS, *f"{COMMON} {SYSTEM['content']} {TASK['content']}".replace(".", "").split()})
    merges = []
    for word in ["ĠĠĠ", *(start + word for start in ("Ġ", "_", "") for word in words)]:
        for length in range(2, len(word) + 1):
            if word[:length] not in tokens:
                tokens.append(word[:length])
                merges.append(f"{word[: length - 1]} {word[length - 1]}")
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([*tokens, *SPECIAL, *TAGS, *(f"[spare{n}]" for n in range(SPARE))])
    writer.add_token_types([1] * len(tokens) + [3] * len(SPECIAL) + [4] * len(TAGS) + [1] * SPARE)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(len(tokens))
    writer.add_eos_token_id(len(tokens) + 1)
    writer.add_add_bos_token(False)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path
