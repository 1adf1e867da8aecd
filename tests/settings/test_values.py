"""Values that would otherwise record secrets, or record at all, in silence."""

from pathlib import Path

import pytest

from versus_proxy.settings import SettingsError, load_settings
from versus_proxy.settings.sources import misspelt_variables


@pytest.mark.parametrize("word", ["false", "0", "off", "OFF", "No", "none", '"false"', '""', " off "])
def test_a_variable_turns_recording_off(load, word):
    assert load('record = "recorded"', {"VERSUS_RECORD": word}).record is None


@pytest.mark.parametrize("value", ["false", "0", '""', '" "', '"off"'])
def test_the_file_turns_recording_off(load, value):
    assert load(f"record = {value}").record is None


@pytest.mark.parametrize("typed", ["./off", '"./off"', "'./off'"])
def test_a_folder_of_such_a_name_can_be_meant(load, typed):
    assert load("", {"VERSUS_RECORD": typed}).record == Path("off")


def test_a_profile_turns_a_size_off(load):
    settings = load('client_window = "128k"\n[profiles.honest]\nclient_window = false')
    assert (settings.client_window, settings.for_profile("honest").client_window) == (131072, None)


@pytest.mark.parametrize(("value", "size"), [('"500 MB"', 500_000_000), ('"2gib"', 2 << 30), ("false", None)])
def test_a_limit_on_the_folder(load, value, size):
    assert load(f"record_limit = {value}").record_limit == size


@pytest.mark.parametrize(
    "toml",
    [
        r'record_masks = ["\bsk-[a-z]+\b"]',
        r'record_masks = "\bsk"',
        r'record_masks = ["sk-\w+"]',
        r'record = "D:\temp\rec"',
        r'record = "C:\Users\me"',
        r'state_dir = "D:\new"',
        r'deny_tools = ["\browser*"]',
        r'models.a.tokenizer = "D:\tokenizer.json"',
    ],
)
def test_a_backslash_between_double_quotes_is_told_to_take_single_ones(load, toml):
    with pytest.raises(SettingsError, match="single quotes"):
        load(toml)
    load(toml.replace('"', "'"))


def test_a_line_break_in_a_pattern_or_a_stop_word_is_meant(load):
    settings = load('record_masks = ["key=[^\\n]+"]\nmodels.a.stop = "\\n\\n"')
    assert (settings.record_masks, settings.for_model("a").stop) == (("key=[^\n]+",), ["\n\n"])


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('record = "~nobody-here/x"', "record: no home folder is known for ~nobody-here"),
        ('state_dir = "~nobody-here"', "state_dir: no home folder"),
        ('models.a.tokenizer = "~nobody-here/t.json"', "models.a.tokenizer: no home folder"),
        ("record = true", "record: True is not a folder"),
        ('record = "on"', "record: 'on' is not a folder"),
        ('state_dir = ""', "state_dir: '' is not a folder"),
        ('record = ["a"]', "record: write the path in quotes"),
        ("record_limit = 500", "record_limit: 500 is not a size of 1 MB or more"),
        ('record_limit = "2000000,5 GB"', "is not a size"),
        ("[keep_resets]\ntools = 'a'", "[[keep_resets]] with two brackets"),
        ("port = 1\nreserve =\u00a01", "(at line 2, column 10)"),
        ("record = “a”", "(at line 1, column 10). Use plain spaces, straight quotes"),
        ("repair = False", "true and false in lower case"),
        ("context_length = 64k", "quotes around text"),
        ("record_masks = ['a', '(']", "pattern 2 is not a regular expression"),
        ("record_masks = \"['sk-a', 'sk-b']\"", "looks like a list"),
        ("record_masks = ['a']\nrecord-masks = ['b']", "record_masks is set twice"),
        ("[profiles.a]\nrecord_masks = ['a']", "profiles.a: 'record_masks' can't be set in this table; move it"),
        ("[call_rules]\npattern = 'a'", "[[call_rules]] with two brackets"),
        ("[[call_rules]]\npattern = 'a'", "call_rules.1.reason: Field required"),
    ],
)
def test_a_mistake_is_named_with_its_key(load, toml, message):
    with pytest.raises(SettingsError) as error:
        load(toml)
    assert message in str(error.value)


def test_a_settings_file_under_an_unknown_home_is_named():
    with pytest.raises(SettingsError, match=r"^VERSUS_CONFIG: no home folder"):
        load_settings({}, {"VERSUS_CONFIG": "~nobody-here/config.toml"})


def test_only_a_variable_that_is_nearly_ours_counts_as_misspelt():
    environ = dict.fromkeys(["VERSUS_RECORD_MASK", "VERSUS_RECORD", "VERSUS_PROJECT", "VERSUS_CONFIG", "PATH"], "x")
    assert misspelt_variables(environ) == {"VERSUS_RECORD_MASK": "VERSUS_RECORD_MASKS"}
