"""`versus-proxy serve`."""

import os
from functools import partial
from typing import Any

import click
from structlog.typing import FilteringBoundLogger
from yarl import URL

from versus_proxy.cli.options import guard_options, record_option, run_server, upstream_option, watched_settings
from versus_proxy.server.app import create_app
from versus_proxy.server.log import make_logger
from versus_proxy.settings import Settings
from versus_proxy.settings.sources import misspelt_variables
from versus_proxy.settings.values import is_loopback

LOCAL_HOSTS = ("localhost", "127.0.0.1")


@click.command()
@upstream_option
@click.option("--host", metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="The port to listen on.  [default: 11435]")
@guard_options
@record_option
@click.option("--log-format", type=click.Choice(["text", "json"]), help="[default: text]")
def serve(**flags: Any) -> None:
    """Run the proxy in front of Ollama. Edits of the settings file take effect while it runs."""
    watch = watched_settings(flags, os.environ)
    settings = watch.settings
    if _is_own_upstream(settings):
        raise click.ClickException(
            f"the upstream {settings.upstream_address} is this proxy itself; point --upstream at Ollama"
        )
    log = make_logger(settings.log_format)
    run_server(create_app(settings, log, watch=watch), settings.host, settings.port, partial(_announce, settings, log))


def _is_own_upstream(settings: Settings) -> bool:

    upstream = URL(settings.upstream)
    both_local = upstream.host in LOCAL_HOSTS and settings.host in (*LOCAL_HOSTS, "0.0.0.0")
    return upstream.port == settings.port and (both_local or upstream.host == settings.host)


def _announce(settings: Settings, log: FilteringBoundLogger, url: str) -> None:

    line: dict[str, object] = {"url": url, "upstream": settings.upstream_address, "on_overflow": settings.on_overflow}
    if settings.record:
        line |= {"record": str(settings.record.absolute()), "masks": len(settings.record_masks)}
    log.info("listening", **line, status=f"{url}/versus/")

    if not is_loopback(settings.host):
        risk = "the API key travels unencrypted" if settings.api_key else "anyone who reaches this port can use Ollama"
        log.warning(f"listening beyond loopback: {risk}", host=settings.host, api_key=bool(settings.api_key))
    for name, meant in misspelt_variables(os.environ).items():
        log.warning("this variable is no setting, and is ignored", variable=name, did_you_mean=meant)
