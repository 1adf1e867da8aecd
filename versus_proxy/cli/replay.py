"""`versus-proxy replay`."""

from pathlib import Path
from typing import get_args

import click

from versus_proxy.cli.options import recording_argument, run_server
from versus_proxy.cli.recording import warn_of_damage
from versus_proxy.recording.format import Recording
from versus_proxy.recording.library import Library
from versus_proxy.recording.matching import Match
from versus_proxy.server.log import make_logger
from versus_proxy.server.playback import create_replay_app
from versus_proxy.settings import Settings
from versus_proxy.settings.values import is_loopback


def _pairs(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    parts = [pair.partition("=") for pair in given]
    if not all(old and equals for old, equals, _ in parts):
        raise click.BadParameter("write it as OLD=NEW, such as /home/ana/app=/tmp/app")
    return {old: new for old, _, new in parts}


@click.command()
@recording_argument
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", show_default=True, help="Where to listen.")
@click.option("--port", type=click.IntRange(0, 65535), default=11435, show_default=True, help="The port to listen on.")
@click.option(
    "--speed", type=click.FloatRange(0, min_open=True), help="1 is the recorded speed.  [default: no waiting]"
)
@click.option(
    "--match",
    type=click.Choice(get_args(Match)),
    default="exact",
    show_default=True,
    help="With turns, system prompts and the text of results may differ.",
)
@click.option(
    "--replace", metavar="OLD=NEW", multiple=True, callback=_pairs, help="Map a recorded folder to another. Repeatable."
)
def replay(path: Path, host: str, port: int, speed: float | None, match: Match, replace: dict[str, str]) -> None:
    """Serve a recording as if it were Ollama."""

    opened = Recording(path)
    library = Library(opened, match=match, replacements=replace)
    warn_of_damage(opened)
    app = create_replay_app(library, Settings(host=host), speed)

    def ready(url: str) -> None:
        log = make_logger("text")
        log.info("replaying", url=url, turns=library.chats)
        if not is_loopback(host):
            log.warning("listening beyond loopback: anyone who reaches this port can read the recording", host=host)

    run_server(app, host, port, ready)
