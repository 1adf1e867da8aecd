"""`versus-proxy serve`."""

from typing import Any

import click

from versus_proxy.cli.options import guard_options, run_server, settings_from, upstream_option


@click.command()
@upstream_option
@click.option("--host", metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="The port to listen on.  [default: 11435]")
@guard_options
@click.option("--record", metavar="DIR", help="Store every exchange in this folder.")
@click.option("--log-format", type=click.Choice(["text", "json"]), help="[default: text]")
def serve(**flags: Any) -> None:
    """Run the proxy in front of Ollama."""
    from yarl import URL

    from versus_proxy.server.app import create_app
    from versus_proxy.settings.values import is_loopback
    from versus_proxy.status.log import make_logger

    settings = settings_from(flags)
    upstream = URL(settings.upstream)
    same_host = upstream.host == settings.host or (
        upstream.host in ("localhost", "127.0.0.1") and settings.host in ("localhost", "127.0.0.1", "0.0.0.0")
    )
    if same_host and upstream.port == settings.port:
        raise click.ClickException(
            f"the upstream {settings.upstream_address} is this proxy itself; point --upstream at Ollama"
        )
    log = make_logger(settings.log_format)

    def ready(url: str) -> None:
        log.info(
            "listening",
            url=url,
            upstream=settings.upstream_address,
            on_overflow=settings.on_overflow,
            status=f"{url}/versus/",
        )
        if not is_loopback(settings.host):
            risk = (
                "the API key travels unencrypted" if settings.api_key else "anyone who reaches this port can use Ollama"
            )
            log.warning(f"listening beyond loopback: {risk}", host=settings.host, api_key=bool(settings.api_key))

    run_server(create_app(settings, log), settings.host, settings.port, ready)
