import shutil
from pathlib import Path

from tests.cli.helpers import run_command
from versus_proxy.recording.format import FileWriter, Recording
from versus_proxy.recording.library import Library
from versus_proxy.server.playback import create_replay_app
from versus_proxy.settings import Settings

SHIPPED = Path(__file__).parents[2] / "recordings"


def records(path):
    return list(Recording(path))


async def exported(path):
    return (await run_command("recording", "export", path)).stdout


def rewritten(path, change, folder):
    """A copy of a recording in `folder`, with `change` applied to each record."""
    for vocabulary in path.parent.glob("vocabulary-*"):
        shutil.copy(vocabulary, folder)
    writer = FileWriter(folder / path.name)
    for record in records(path):
        writer.write(change(record))
    return folder / path.name


async def replayed(aiohttp_server, path, speed=None, **how):
    """The base URL of a replay."""
    server = await aiohttp_server(create_replay_app(Library(Recording(path), **how), Settings(), speed))
    return str(server.make_url("")).rstrip("/")
