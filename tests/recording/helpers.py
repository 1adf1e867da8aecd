from pathlib import Path

from versus_proxy.recording.format import Recording
from versus_proxy.recording.library import Library
from versus_proxy.server.replay import create_replay_app
from versus_proxy.settings import Settings

SHIPPED = Path(__file__).parents[2] / "recordings"


def records(path):
    return list(Recording(path))


async def replayed(aiohttp_server, path, speed=None):
    """The base URL of a replay."""
    server = await aiohttp_server(create_replay_app(Library(Recording(path)), Settings(), speed))
    return str(server.make_url("")).rstrip("/")
