"""The `versus-proxy` command. Each subcommand imports what it needs only when it runs."""

import click

from versus_proxy.chat import ProxyError
from versus_proxy.cli.demo import demo
from versus_proxy.cli.doctor import doctor
from versus_proxy.cli.explain import explain
from versus_proxy.cli.pin import pin
from versus_proxy.cli.probe import probe
from versus_proxy.cli.recording import recording
from versus_proxy.cli.replay import replay
from versus_proxy.cli.run import run
from versus_proxy.cli.serve import serve
from versus_proxy.cli.setup import setup
from versus_proxy.cli.size import size


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ProxyError as error:
            raise click.ClickException(error.message) from None


@click.group(
    cls=_Commands,
    commands=[serve, demo, doctor, setup, run, explain, probe, size, pin, replay, recording],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="versus-proxy")
def main() -> None:
    """Stop Ollama from silently losing long conversations."""
