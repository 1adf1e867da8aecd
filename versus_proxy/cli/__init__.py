"""The `versus-proxy` command. Each subcommand imports what it needs only when it runs."""

import click

from versus_proxy.cli.serve import serve


@click.group(commands=[serve], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="versus-proxy")
def main() -> None:
    """Stop Ollama from silently losing long conversations."""
