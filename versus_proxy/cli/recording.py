"""`versus-proxy recording list|export|verify`."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from versus_proxy.cli.options import guard_options, json_option, recording_argument, verifier_for

if TYPE_CHECKING:
    from versus_proxy.recording.format import Recording
    from versus_proxy.recording.verify import Check


@click.group()
def recording() -> None:
    """Look into a recording: a file, or a folder of them."""


@recording.command("list")
@recording_argument
@json_option
def list_turns(path: Path, as_json: bool) -> None:
    """Show a table of the turns."""
    from versus_proxy.cli.report import cuts_text, show_json, show_table
    from versus_proxy.recording.format import Recording

    opened = Recording(path)
    turns: list[dict[str, Any]] = [
        {"turn": turn, "started": record.started, "model": record.model, "dialect": record.dialect}
        | {"status": record.response.status, "ending": record.ending, "seconds": round(record.seconds, 2)}
        | (asdict(record.decision) if record.decision else {})
        | ({"tokens": record.prompt_tokens, "count": "exact"} if record.prompt_tokens else {})
        for turn, record in opened.chats()
    ]
    if as_json:
        show_json(turns)
    else:
        columns = ("turn", "model", "dialect", "tokens", "window", "action", "status", "ending", "seconds")
        rows = ([*map(turn.get, columns), cuts_text(turn.get("cuts") or {})] for turn in turns)
        show_table([*columns, "cut"], rows)
    warn_of_damage(opened)


@recording.command()
@recording_argument
def export(path: Path) -> None:
    """Print every exchange as JSON Lines."""
    from versus_proxy.recording.format import Recording, record_json

    for record in (opened := Recording(path)):
        click.echo(record_json(record))
    warn_of_damage(opened)


@recording.command()
@recording_argument
@guard_options
@json_option
def verify(path: Path, as_json: bool, **flags: Any) -> None:
    """Decide every turn again, with no Ollama. Exits 1 if a count or a decision has changed.

    The recorded settings apply, but for those given here.
    """
    from versus_proxy.cli.report import say, show_json
    from versus_proxy.recording.format import Recording

    async def check_all() -> "list[Check]":
        checks = []
        async for check in verifier_for(opened, flags).checks():
            checks.append(check)
            if not as_json:
                _show(check)
        return checks

    opened = Recording(path)
    checks = asyncio.run(check_all())
    changed, skipped = sum(bool(c.changes) for c in checks), sum(bool(c.skipped) for c in checks)
    if as_json:
        show_json({"changed": changed, "skipped": skipped, "turns": checks})
    else:
        say(f"{len(checks)} turns: {len(checks) - changed - skipped} the same, {changed} changed, {skipped} skipped")
    warn_of_damage(opened)
    if len(checks) == skipped:
        raise click.ClickException("no turn could be verified")
    raise SystemExit(1 if changed else 0)


def warn_of_damage(opened: "Recording") -> None:
    from versus_proxy.cli.report import say

    for warning in opened.damage.values():
        say(f"Warning: {warning}", "yellow", err=True)


def _show(check: "Check") -> None:
    from versus_proxy.cli.report import cuts_text, say

    def shown(value: object) -> object:
        return (cuts_text(value) if isinstance(value, dict) else value) or "none"

    if check.skipped:
        say(f"turn {check.turn} ({check.model}) skipped: {check.skipped}", "dim")
    if check.changes:
        say(f"turn {check.turn} ({check.model}) changed:", "bold")
        for name, (then, now) in check.changes.items():
            say("  the prompt differs" if name == "prompt_digest" else f"  {name}: {shown(then)} -> {shown(now)}")
        if check.bounded:
            say("  this needs a rendering that wasn't recorded, so the new figure is a bound", "dim")
