import random
import sysconfig
from pathlib import Path

import pytest

from tests.conversations import say
from versus_proxy.chat import Chat
from versus_proxy.chat.events import Text, Thinking, joined
from versus_proxy.turn.runaways import LoopWatch

PARAGRAPH = (
    "The loader reads the settings first and only then looks at the environment, so a variable set in the shell "
    "should win. But the test shows the file winning, which means that the order is not what I think it is. "
    "Perhaps the cache keeps the older value. Let me go through the loader once more from the top.\n\n"
)
CYCLES = [" client client ver ver", " the", PARAGRAPH, "好的，我来看看。", "0, ", "\n", "|---|---|\n", "x = x + 1\n"]


def stopped_at(text, step=5, part=Text, request="Go on."):
    watch = LoopWatch(Chat(say("fake", request)), is_on=True)
    return next((at for at in range(0, len(text), step) if watch.feed(joined([part(text[at : at + step])]))), None)


def repeated(cycle, length):
    return "Here is my plan for the work. " + cycle * (length // len(cycle))


@pytest.mark.parametrize("cycle", CYCLES)
def test_a_cycle_is_stopped_sooner_in_thinking_than_in_an_answer(cycle):
    assert 4000 < stopped_at(repeated(cycle, 30_000), part=Thinking) < 12_500
    assert 8500 < stopped_at(repeated(cycle, 30_000)) < 24_500


@pytest.mark.parametrize(
    ("text", "part"),
    [
        (PARAGRAPH * 50, Text),
        ("## Date: ______\n\nToday I am grateful for: ______\n\nWhat I learned today: ______\n\n" * 90, Text),
        ("wall floor floor floor floor floor floor floor wall\n" * 40, Thinking),
        (" ".join(random.Random(0).choices(["positive", "negative", "neutral"], k=3000)), Text),
    ],
    ids=["filler", "a blank journal", "a grid", "labels"],
)
def test_what_people_ask_for_is_not_stopped(text, part):
    assert stopped_at(text, part=part) is None


@pytest.mark.parametrize("length", [7000, 40_000])
def test_a_cycle_may_have_any_length(length):
    cycle = " ".join(random.Random(0).choices(PARAGRAPH.split(), k=length))[:length]
    assert 4 * length <= stopped_at(cycle * 12, step=20) <= 9 * length


def test_repetition_that_the_user_asked_for_may_run_its_course():
    assert stopped_at(PARAGRAPH * 100, request="Write this paragraph 100 times.") is None
    assert stopped_at("0, " * 10_000, request="Print 10,000 zeros.") is None
    assert stopped_at(PARAGRAPH * 200, request="Write this paragraph 100 times.")
    assert stopped_at(PARAGRAPH * 100, request="Fix the 2 failing tests.")


def test_megabytes_of_real_source_and_data_set_nothing_off():
    library = Path(sysconfig.get_path("stdlib"))
    patterns = ("*.py", "encodings/cp*.py", "html/entities.py", "pydoc_data/*.py")
    texts = {path: path.read_text("utf-8") for pattern in patterns for path in library.glob(pattern)}
    assert sum(map(len, texts.values())) > 4_000_000
    assert [path.name for path, text in texts.items() if stopped_at(text, 128, Thinking) is not None] == []
