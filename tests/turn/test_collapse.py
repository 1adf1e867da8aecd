import base64
import random
import sysconfig
from pathlib import Path

import pytest

from versus_proxy.turn.collapse import CollapseDetector


def stopped_at(text, step=5):
    detector = CollapseDetector()
    return next((at for at in range(0, len(text), step) if detector.feed(text[at : at + step])), None)


@pytest.mark.parametrize(
    "cycle",
    [
        " client client ver ver",
        "Let me see.\n</think>\n\n client client ver ver",
        " the",
        "client",
        "Wait, I need to check the `config_loader` module first. Let me do that now.\n\n",
        "I am sorry, a mistake was made. ",
        "好的，我来看看。",
        "สวัสดีครับ ",
    ],
)
def test_a_cycle_of_words_is_stopped_after_hundreds_of_tokens_and_not_before(cycle):
    assert 1500 < stopped_at("Here is my plan for the work. " + cycle * 1000) < 2000


def test_a_few_words_in_no_fixed_order_are_a_collapse_too():
    assert stopped_at(" ".join(random.Random(0).choices(["client", "ver", "the"], k=1000)))


@pytest.mark.parametrize(
    "cycle",
    [
        *("0, ", "0.0, ", "0x00, ", "null, ", "None, ", "NaN ", "false\n", "INVALID, ", "\\x00", "00 ", "ff "),
        *("-", "=", "─", " ", "\n", "a", "deadbeef", "acgt", base64.b64encode(b"\0\1\2").decode()),
        *("| Not applicable | Not applicable |\n", "|---|---|\n", "<td>empty</td>", "north,south,east\n", "yes\tno\n"),
        *("x = x + 1\n", "    pass\n", "nop\n", "assert True\n", 'print("hello world")\n', '{"name": "item"},\n'),
    ],
)
def test_tables_rules_data_and_code_may_repeat(cycle):
    assert stopped_at(cycle * (8000 // len(cycle))) is None


def test_megabytes_of_real_source_and_data_set_nothing_off():
    library = Path(sysconfig.get_path("stdlib"))
    patterns = ("*.py", "encodings/cp*.py", "html/entities.py", "pydoc_data/*.py")
    texts = {path: path.read_text("utf-8") for pattern in patterns for path in library.glob(pattern)}
    assert sum(map(len, texts.values())) > 4_000_000
    assert [path.name for path, text in texts.items() if stopped_at(text, step=100) is not None] == []
