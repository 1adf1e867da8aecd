"""The manual names every setting and command, and its examples are real."""

import re
from dataclasses import fields
from importlib import import_module
from pathlib import Path

from tests.cli.helpers import run_command
from versus_proxy.cli import COMMANDS
from versus_proxy.recording.record import Record
from versus_proxy.settings import ModelSettings, Settings, load_settings
from versus_proxy.settings.schema import BUILT_IN

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


def test_every_setting_is_documented():
    assert [
        key for key in Settings.model_fields | ModelSettings.model_fields if f"`{key}`" not in PAGES["settings.md"]
    ] == []


def test_the_example_settings_load(tmp_path):
    (path := tmp_path / "example.toml").write_text(re.search(r"```toml\n(.*?)```", PAGES["settings.md"], re.S)[1])
    assert load_settings({}, {}, path).for_model("qwen3:8b").samplers == {"repeat_penalty": 1.05}


def test_the_built_in_profiles_are_as_documented(tmp_path):
    rows = re.findall(r"^\| `/p/(\w+)` \| (.*?) \|", PAGES["settings.md"], re.M)
    assert {name for name, _ in rows} == set(BUILT_IN)
    for name, cell in rows:
        (tmp_path / "profile.toml").write_text("\n".join(re.findall("`(.*?)`", cell)))
        assert load_settings({}, None, tmp_path / "profile.toml").model_dump(exclude_unset=True) == BUILT_IN[name]


def test_every_field_of_a_record_is_documented():
    assert [one.name for one in fields(Record) if f"`{one.name}`" not in PAGES["recordings.md"]] == []


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]+\.md)?(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


async def test_every_command_is_shown_and_every_shown_flag_exists():
    shown = re.findall(r"versus-proxy ((?:recording )?[a-z]+)([^\n`]*)", "\n".join(PAGES.values()))
    shown = [(command, rest) for command, rest in shown if command.split()[0] in COMMANDS]
    assert {command.split()[0] for command, _ in shown} == set(COMMANDS)
    for command, rest in shown:
        usage = (await run_command(*command.split(), "--help")).output
        assert all(flag in usage for flag in re.findall(r"--[a-z-]+", rest)), (command, rest)


async def test_the_readmes_demo_is_what_the_command_prints():
    printed = (await run_command("demo")).output.splitlines()
    assert all(line.rstrip() in PAGES["README.md"] for line in printed if re.match(r" +\d", line))


def test_the_public_python_names_can_be_imported():
    rows = re.findall(r"^\| `([\w.]+)` \| (.*)", PAGES["architecture.md"].partition("## Public Python names")[2], re.M)
    names = [(module, name) for module, cell in rows for name in re.findall(r"`(\w+)[`(]", cell)]
    assert len(names) > 20
    assert [pair for pair in names if not hasattr(import_module(f"versus_proxy.{pair[0]}"), pair[1])] == []
