"""What `setup` and `run` share: the options that choose a model and a window, and the target that they lead to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import click

from versus_proxy.cli.connection import connected
from versus_proxy.clients.target import Target
from versus_proxy.clients.windows import best_profile
from versus_proxy.diagnose.running_proxy import target_from_proxy, target_from_settings
from versus_proxy.settings import Settings
from versus_proxy.settings.schema import MANAGED_PROFILE

F = TypeVar("F", bound=Callable[..., Any])

_model = click.option("--model", metavar="NAME", help="[default: the newest that can call tools]")
_profile = click.option("--profile", metavar="NAME", help="A profile of the settings file, or a built-in one.")
_managed = click.option(
    "--managed/--honest",
    default=None,
    help="Tell the client a large window and trim, or tell it the real one.  [default: whichever suits it]",
)
_lean = click.option(
    "--lean/--full",
    default=None,
    help="Turn off the client's rarely used tools and instructions, or keep them.  [default: lean under 64k]",
)


def choice_options(command: F) -> F:
    return _model(_profile(_managed(_lean(command))))


@dataclass(frozen=True, slots=True)
class Choice:
    """What the user asked for. None leaves a choice to us."""

    client: str
    model: str | None
    profile: str | None
    managed: bool | None
    lean: bool | None


async def find_target(choice: Choice, settings: Settings, url: str, *, ask_proxy: bool) -> Target:
    """Get the numbers from the proxy at `url` if it is to be asked and runs, and else from the settings."""

    async with connected(settings) as link:

        async def under(profile: str | None, model: str | None) -> Target:
            running = await target_from_proxy(url, settings, model, profile) if ask_proxy else None
            return replace(running or await target_from_settings(link.guard, url, model, profile), lean=choice.lean)

        link.progress("Finding the window, which may load the model")
        target = await under(choice.profile, choice.model)
        profile = _profile_for(choice, target)
        if profile != choice.profile:
            target = await under(profile, target.model)
    _check_window(choice, target)
    return target


def _profile_for(choice: Choice, target: Target) -> str | None:

    if choice.profile:
        return choice.profile
    if choice.managed and not target.is_managed:
        return MANAGED_PROFILE
    best = best_profile(choice.client, target)
    if choice.managed is False and best == MANAGED_PROFILE:
        return None
    return best


def _check_window(choice: Choice, target: Target) -> None:
    if choice.managed is None or choice.managed == target.is_managed:
        return
    where = f"the profile {target.profile}" if target.profile else "the proxy's settings"
    if choice.managed:
        raise click.ClickException(f"--managed needs a client_window above {target.budget.window:,} in {where}")
    raise click.ClickException(f"--honest can't be had with client_window = {target.client_window} in {where}")
