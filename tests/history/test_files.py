"""Which files a call changes, and how it went."""

import pytest

from versus_proxy.history.files import effect_of
from versus_proxy.history.wordings import outcome_of

PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** Add File: src/b c.py\n+z\n*** End Patch"


@pytest.mark.parametrize(
    ("command", "edited"),
    [
        ("echo hi > a.txt && printf x >> 'my notes.md'", ["a.txt", "my notes.md"]),
        ("cat > a.py <<'END'\nif x > limit.high:\n    rm b.py\nEND\ntee c.py <<END\nx\nEND", ["a.py", "c.py"]),
        ("cat <<EOF >a.py\nx\nEOF", ["a.py"]),
        ("cd src && sed -i 's/a > b/c/' a.py b.py", ["a.py", "b.py"]),
        ("sed -i '' -e 's/a/b/' -e 's/c/d/' a.py", ["a.py"]),
        ("perl -pi -e 's/a/b/' a.py", ["a.py"]),
        ("git apply <<'END'\n--- a/x.py\n+++ b/x.py\n@@\n+y\nEND", ["x.py"]),
        (f"cd app && apply_patch <<'END'\n{PATCH}\nEND", ["a.py", "src/b c.py"]),
        ("Set-Content -Path a.py -Value 'x'", ["a.py"]),
        ("echo x | sudo tee a.py", ["a.py"]),
        ("if true; then LANG=C sed -i s/a/b/ a.py; fi", ["a.py"]),
        ("echo hi 2>err.log", []),
        # These only look as if they wrote something.
        ("pytest -q 2>&1 > /dev/null", []),
        ("grep -i 'a > b' a.py; sed -n 1,9p a.py", []),
        ('python -c "print(1 > 0)"', []),
        ("git commit -m 'rm a.py; mv b c'", []),
        ("echo done >&2", []),
        ("docker rm web; rm -rf build", []),
        ("make 2>&1 | tee build.log", []),
        ("[[ $n > 3 ]] && echo $((n > 3))", []),
        ("echo done # a -> b", []),
    ],
)
def test_a_command_edits_the_files_whose_text_it_spells_out(command, edited):
    assert list(effect_of("bash", {"command": command}).edited) == edited


@pytest.mark.parametrize(
    ("tool", "arguments", "edited"),
    [
        ("Edit", {"file_path": "a.py", "old_string": "x", "new_string": ""}, ["a.py"]),
        ("save", {"filePath": "a.py", "content": PATCH}, ["a.py"]),
        ("multi_replace", {"replacements": [{"filePath": name, "newString": "y"} for name in "ab"]}, ["a", "b"]),
        ("apply_patch", {"input": PATCH}, ["a.py", "src/b c.py"]),
        ("shell", {"command": ["apply_patch", PATCH]}, ["a.py", "src/b c.py"]),
        ("shell", {"command": ["bash", "-lc", "echo x > a.py"]}, ["a.py"]),
        ("str_replace_editor", {"command": "create", "path": "a.py", "file_text": "x"}, ["a.py"]),
        ("str_replace_editor", {"command": "view", "path": "a.py"}, []),
        ("Grep", {"path": "a.py", "pattern": "x"}, []),
        ("get_credits", {"path": "a.py", "year": "2020"}, []),
        ("open_in_editor", {"path": "a.py", "view": "split"}, []),
        ("run_code", {"file": "a.py", "code": "x"}, []),
        ("NotebookEdit", {"notebook_path": "a.ipynb", "new_source": "x"}, ["a.ipynb"]),
        ("TodoWrite", {"todos": [{"content": "a.py"}]}, []),
    ],
)
def test_a_call_edits_the_files_that_it_gives_text_for(tool, arguments, edited):
    assert list(effect_of(tool, arguments).edited) == edited


def test_a_command_of_any_size_is_read():
    redirects = "; ".join(f"echo x > f{number}" for number in range(30_000))
    assert len(effect_of("bash", {"command": redirects}).replaced) == 30_000
    assert effect_of("bash", {"command": f"echo {'x' * 10**7} > a.py"}).replaced == ("a.py",)


@pytest.mark.parametrize(
    "result",
    [
        "Exit code 2\nboom",
        "Chunk ID: 1f\nWall time: 0.1 seconds\nProcess exited with code 2\nOriginal token count: 1\nOutput:\nboom",
        "boom\nExit Code: 2\nSignal: (none)\nProcess Group PGID: 77",
        "boom\nCommand exited with code 2",
        "<returncode>2</returncode>\nboom",
    ],
)
def test_each_clients_frame_gives_the_exit_code(result):
    outcome = outcome_of(result)
    assert (outcome.output, outcome.exit_code, outcome.failed) == ("boom", 2, True)


@pytest.mark.parametrize("result", ["Exit code 0\nError: none", "It said\nExit code 2\nand went on", "ERROR: full"])
def test_output_that_only_speaks_of_failure_has_not_failed(result):
    assert not outcome_of(result).failed
