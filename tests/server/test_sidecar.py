"""What `compose.yaml` and the image set up, as far as it shows without a container engine."""

import re
from pathlib import Path

import pytest
import yaml

from tests.conversations import say
from versus_proxy.settings import load_settings

ROOT = Path(__file__).parents[2]
OLLAMA, PROXY = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"].values()
DOCKERFILE = (ROOT / "Dockerfile").read_text()
MANUAL = (ROOT / "docs/docker.md").read_text(encoding="utf-8")


def mount(service, source):
    return next(volume.split(":")[1:] for volume in service["volumes"] if volume.startswith(f"{source}:"))


@pytest.fixture
def settings(tmp_path):
    """The container's settings, with no variable set by the user and the manual's file."""
    defaults = {name: re.sub(r"\$\{\w+:-(.*)\}", r"\1", value) for name, value in PROXY["environment"].items()}
    (path := tmp_path / "config.toml").write_text('api_key = "k"\n' + re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1])
    return load_settings({}, dict(re.findall(r"(VERSUS_\w+)=(\S+)", DOCKERFILE)) | defaults, path)


async def test_another_container_reaches_the_proxy_by_its_service_name(fake_proxy, settings):
    proxy = await fake_proxy(host=settings.host)
    host = re.search(r"`http://([\w-]+:\d+)` as its Ollama URL", MANUAL)[1]
    assert (await proxy.chat(say("fake"), headers={"Host": host})).status == 200
    assert (await proxy.chat(say("fake"), headers={"Host": "versus-proxy.example"})).status == 403


def test_an_unset_variable_leaves_the_key_of_the_settings_file(settings):
    assert settings.api_key.get_secret_value() == "k"


def test_what_the_proxy_writes_goes_to_volumes_that_its_user_owns(settings):
    written = [settings.state_dir.as_posix(), settings.record.as_posix()]
    assert written == mount(PROXY, "state") + mount(PROXY, "recordings")
    assert f"-o versus -g versus {' '.join(written)}" in DOCKERFILE


def test_the_proxy_looks_for_tokenizers_in_ollamas_store_and_cannot_write_there():
    place, mode = mount(PROXY, "models")
    assert mount(OLLAMA, "models") == ["/root/.ollama"]
    assert (PROXY["environment"]["OLLAMA_MODELS"], mode) == (f"{place}/models", "ro")
