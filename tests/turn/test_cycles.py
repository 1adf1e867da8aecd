import base64
import random
import sysconfig
from pathlib import Path

import pytest

from versus_proxy.turn.watch.cycles import CycleDetector

PARAGRAPH = (
    "The loader reads the settings first and only then looks at the environment, so a variable set in the shell "
    "should win. But the test shows the file winning, which means that the order is not what I think it is. "
    "Perhaps the cache keeps the older value. Let me go through the loader once more from the top.\n\n"
)
PROSE = [
    " client client ver ver",
    "Let me see.\n</think>\n\n client client ver ver",
    " the",
    "client",
    PARAGRAPH,
    "Wait, I need to check the `config_loader` module first. Let me do that now.\n\n",
    "So x = 42 on line 17, and then f(x) returns 3. ",
    "  - Check the settings again\n    - Then run the tests again\n",
    "I am sorry, a mistake was made. ",
    "好的，我来看看。",
    "让我再检查一下这个文件。\n\n",
    "मुझे फ़ाइल फिर से देखनी होगी। ",
    "สวัสดีครับ ",
]
DATA = [
    *("0, ", "0.0, ", "0x00, ", "null, ", "None, ", "NaN ", "false\n", "INVALID, ", "\\x00", "00 ", "ff "),
    *("-", "=", "─", " ", "\n", "a", "deadbeef", "acgt", base64.b64encode(b"\0\1\2").decode()),
    *("| Not applicable | Not applicable |\n", "|---|---|\n", "<td>empty</td>", "north,south,east\n", "yes\tno\n"),
    *("x = x + 1\n", "    pass\n", "nop\n", "assert True\n", 'print("hello world")\n', '{"name": "item"},\n'),
    *("positive\n", "positive\nnegative\n", "正面\n", "I will not talk in class.\n", "Wait, "),
]


def stopped_at(text, step=5, **kind):
    detector = CycleDetector(**kind)
    return next((at for at in range(0, len(text), step) if detector.feed(text[at : at + step])), None)


def repeated(cycle, length):
    return "Here is my plan for the work. " + cycle * (length // len(cycle))


@pytest.mark.parametrize("cycle", PROSE)
def test_a_cycle_of_prose_is_stopped_sooner_in_thinking_than_in_an_answer(cycle):
    assert 900 < stopped_at(repeated(cycle, 9000), quick=True) < 2200
    assert 2400 < stopped_at(repeated(cycle, 9000)) < 2800


@pytest.mark.parametrize("cycle", DATA)
def test_labels_tables_and_code_may_repeat_for_long_but_not_for_ever(cycle):
    assert 8400 < stopped_at(repeated(cycle, 20_000)) < 16_400


def test_one_word_over_and_over_in_thinking_is_stopped_quickly_and_numbers_are_not():
    assert stopped_at(repeated("Wait, ", 9000), quick=True) < 1300
    assert stopped_at(repeated("0, ", 9000), quick=True) > 4000


@pytest.mark.parametrize("length", [700, 5000, 40_000])
def test_a_cycle_may_have_any_length(length):
    cycle = " ".join(random.Random(0).choices(PARAGRAPH.split(), k=length))[:length]
    assert 4 * length <= stopped_at(cycle * 12, step=20) <= 9 * length


def test_a_few_words_in_no_fixed_order_are_a_collapse_but_labels_on_lines_are_not():
    words = random.Random(0).choices(["positive", "negative", "neutral"], k=3000)
    assert stopped_at(" ".join(words))
    assert stopped_at("\n".join(words)) is None


def test_repetition_that_the_user_asked_for_may_run_its_course():
    assert stopped_at(PARAGRAPH * 100, request="Write this paragraph 100 times.") is None
    assert stopped_at(PARAGRAPH * 200, request="Write this paragraph 100 times.")
    assert stopped_at(PARAGRAPH * 100, request="Fix the 2 failing tests.")


@pytest.mark.parametrize(
    ("request_", "text"),
    [
        ("Write it fifty times.", "I will not talk in class, and I am sorry that I did so today. " * 50),
        ("把这句话写五百遍", "我再也不迟到了。" * 500),
        ("Print 10,000 zeros.", "0, " * 10_000),
        ("Label these 400 reviews.", " ".join(random.Random(0).choices(["positive", "negative"], k=400))),
    ],
    ids=["in words", "in Chinese", "with a comma", "labels on one line"],
)
def test_a_count_may_be_given_in_several_ways(request_, text):
    assert stopped_at(text)
    assert stopped_at(text, request=request_) is None


def test_megabytes_of_real_source_and_data_set_nothing_off():
    library = Path(sysconfig.get_path("stdlib"))
    patterns = ("*.py", "encodings/cp*.py", "html/entities.py", "pydoc_data/*.py")
    texts = {path: path.read_text("utf-8") for pattern in patterns for path in library.glob(pattern)}
    assert sum(map(len, texts.values())) > 4_000_000
    for quick in (True, False):
        assert [path.name for path, text in texts.items() if stopped_at(text, 128, quick=quick) is not None] == []
