"""The Python names that programs may rely on. Each may gain optional arguments or fields, and lose none."""

import dataclasses
import inspect
from importlib import import_module, metadata
from pathlib import Path
from typing import get_args

import pytest

# A name with `?` is optional.
SIGNATURES = {
    "testing.recorded_ollama": "path record? settings?",
    "settings.load_settings": "flags environ config?",
    "settings.Settings.for_profile": "self name",
    "settings.Settings.for_model": "self name",
    "chat.ProxyError": "message status? code?",
    "server.app.create_app": "settings log?",
    "server.log.make_logger": "log_format file?",
    "recording.format.Recording": "path",
    "recording.format.Recording.chats": "self",
    "recording.format.Recording.vocabulary": "self name",
    "recording.format.RecordingError": "message status? code?",
    "recording.record.Request": "method path headers body",
    "recording.record.Response": "status headers chunks",
    "recording.record.Sent": "body response",
    "recording.record.Outcome": "action tokens count window budget cuts refusal would prompt_digest",
    "recording.record.Facts": "model window policy model_settings corrections anchor can_render renderings tokenizer "
    "vocabulary first_decision",
    "recording.record.Record": "started seconds request response ending dialect? profile? model? decision? "
    "prompt_tokens? upstream? facts? masked?",
    "recording.record.Model": "name digest ollama_version? trained? num_ctx? num_predict? system? messages? "
    "capabilities? weights? remote?",
    "recording.record.Window": "tokens source",
    "recording.record.Corrections": "margins? image_tokens? rule?",
    "recording.record.Anchor": "messages tokens",
}


def public(dotted):
    module, *inner = dotted.split(".")
    found = import_module(f"versus_proxy.{module}")
    for name in inner:
        found = getattr(found, name, None) or import_module(f"{found.__name__}.{name}")
    return found


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_released_call_still_binds(name):
    parameters = inspect.signature(public(name)).parameters.values()
    today = [one.name if one.default is one.empty else f"{one.name}?" for one in parameters]
    released = SIGNATURES[name].split()
    assert today[: len(released)] == released
    assert all(added.endswith("?") for added in today[len(released) :])


def test_the_other_names_are_what_they_were():
    assert {"ModelSettings", "Policy", "Settings", "SettingsError", "load_settings"} <= set(public("settings.__all__"))
    assert get_args(public("testing.Mode")) == ("none", "missing", "all")
    assert issubclass(public("recording.format.RecordingError"), public("chat.ProxyError"))
    assert dataclasses.is_dataclass(public("recording.record.Record"))
    assert {"serve", "demo", "doctor", "setup", "explain", "probe", "pin", "replay", "recording"} <= set(
        public("cli.main").commands
    )
    (plugin,) = metadata.entry_points(group="pytest11", name="versus_proxy")
    assert plugin.load().versus_url


def test_the_manual_lists_them():
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
    listed = manual.partition("## Public Python names")[2]
    assert [name for name in SIGNATURES if name.rpartition(".")[2] not in listed] == []
