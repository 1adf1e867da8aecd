"""The `versus-proxy` command. Each subcommand is in the module of its name, which is imported only when it runs."""

import gc
from importlib import import_module

import click

from versus_proxy.chat import ProxyError

COMMANDS = ("serve", "demo", "doctor", "setup", "run", "explain", "probe", "size", "pin", "replay", "recording")


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # Importing makes no garbage, and looking for some takes a tenth of the start.
        gc.disable()
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        gc.freeze()
        gc.enable()
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ProxyError as error:
            raise click.ClickException(error.message) from None


# Click lists and suggests commands by these names.
@click.group(cls=_Commands, commands=dict.fromkeys(COMMANDS), context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="versus-proxy")
def main() -> None:
    """Stop Ollama from silently losing long conversations."""
