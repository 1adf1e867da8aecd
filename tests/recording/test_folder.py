"""Files that vanish, rotate and make room."""

import errno
import random
import shutil

import pytest

from tests.cli.helpers import run_command
from tests.conversations import say
from tests.recording.helpers import records
from versus_proxy.recording import recorder


def asked(folder):
    return [record.request.body["messages"][0]["content"] for record in records(folder)]


@pytest.mark.parametrize(
    "lose",
    [
        lambda file: file.unlink(),
        lambda file: shutil.rmtree(file.parent),
        lambda file: file.write_bytes(b""),
        lambda file: file.rename(file.parent.with_name("moved.versus")),
    ],
    ids=["deleted", "folder deleted", "emptied", "moved"],
)
async def test_recording_goes_on_in_a_new_file(fake_proxy, folder, lose):
    proxy = await fake_proxy(record=folder)
    await proxy.chat(say("fake", "one"))
    lose(*folder.glob("*.versus"))
    await proxy.chat(say("fake", "two"))
    await proxy.chat(say("fake", "three"))

    assert asked(folder) == ["two", "three"]
    assert (folder / records(folder)[0].facts.vocabulary).exists()
    assert len(proxy.logged("starting a new file")) == 1


async def test_full_files_rotate_and_read_as_one_recording(fake_proxy, folder, monkeypatch):
    monkeypatch.setattr(recorder, "LARGEST_FILE", 100)
    proxy = await fake_proxy(record=folder)
    for text in "abc":
        await proxy.chat(say("fake", text))
    assert len(list(folder.glob("*.versus"))) == 3 and asked(folder) == list("abc")
    assert (await run_command("recording", "verify", folder)).exit_code == 0


async def test_a_limit_deletes_the_oldest_of_the_proxys_own_files(fake_proxy, folder):
    proxy = await fake_proxy(record=folder, record_limit="1 MB")
    await proxy.chat(say("fake", "renamed"))
    next(folder.glob("*.versus")).rename(folder / "0-keep.versus")
    (folder / "notes.txt").write_text("mine")
    noise = random.Random(0)
    for turn in range(30):
        await proxy.chat(say("fake", str(turn), user=noise.randbytes(50_000).hex()))

    kept, *rest = asked(folder)
    assert kept == "renamed" and (folder / "notes.txt").exists()
    assert rest == [str(turn) for turn in range(30 - len(rest), 30)]
    assert 800_000 < sum(file.stat().st_size for file in folder.glob("2*.versus")) <= 1_000_000
    assert proxy.logged("deleted the oldest")


@pytest.mark.parametrize("stray", [b"\x00\x05\x16\x07 Mac OS X", b'{"format":"versus-pro'])
async def test_a_file_that_is_no_recording_is_skipped_with_a_warning(fake_proxy, folder, stray):
    await (await fake_proxy(record=folder)).chat(say("fake"))
    (folder / "._a.versus").write_bytes(stray)
    result = await run_command("recording", "verify", folder)
    assert result.exit_code == 0 and "1 the same" in result.output and "._a.versus" in result.output


async def test_a_folder_that_takes_no_vocabulary_is_not_tried_with_each_chat(fake_proxy, folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("versus_proxy.recording.recorder.save_vocabulary", full)
    proxy = await fake_proxy(record=folder)
    for _ in range(3):
        assert (await proxy.chat(say("fake"))).status == 200
    assert len(proxy.logged("can't record the vocabulary")) == 1
