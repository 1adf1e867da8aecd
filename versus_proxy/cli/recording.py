"""`versus-proxy recording list|export|verify`."""

import asyncio
from collections import Counter
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from typing import Any

import click

from versus_proxy.cli.options import guard_options, json_option, recording_argument, watched_settings
from versus_proxy.cli.report import cuts_text, say, show_json, show_table
from versus_proxy.recording.format import Recording, record_json
from versus_proxy.recording.record import Cut, Record, Repair
from versus_proxy.recording.verify import Check, Verifier

LISTED = ("turn", "model", "dialect", "tokens", "window", "action", "status", "ending", "seconds")


@click.group()
def recording() -> None:
    """Look into a recording: a file, or a folder of them."""


@recording.command("list")
@recording_argument
@json_option
def list_turns(path: Path, as_json: bool) -> None:
    """Show a table of the turns."""

    opened = Recording(path)
    turns = [_summary(turn, record) for turn, record in opened.chats()]
    if as_json:
        show_json(turns)
    else:
        rows = []
        for turn in turns:
            repairs = Counter(repair["kind"] for repair in turn["repairs"])
            rows.append([*map(turn.get, LISTED), cuts_text(turn.get("cuts", {})), cuts_text(repairs)])
        show_table([*LISTED, "cut", "repairs"], rows)
    warn_of_damage(opened)


@recording.command()
@recording_argument
def export(path: Path) -> None:
    """Print every exchange as JSON Lines."""

    opened = Recording(path)
    for record in opened:
        click.echo(record_json(record))
    warn_of_damage(opened)


@recording.command()
@recording_argument
@guard_options
@json_option
def verify(path: Path, as_json: bool, **flags: Any) -> None:
    """Decide and run every turn again, with no Ollama.

    Exits 1 if a count, a decision, a repair or an ending has changed, or if a file is damaged.
    The recorded settings apply, but for those given here.
    """

    async def check_all() -> list[Check]:
        checks = []
        async for check in verifier_for(opened, flags).checks():
            checks.append(check)
            if not as_json:
                _show(check)
        return checks

    opened = Recording(path)
    checks = asyncio.run(check_all())
    changed = sum(1 for check in checks if check.changes)
    skipped = sum(1 for check in checks if check.skipped)
    damaged = [str(file) for file in opened.damage if file not in opened.unfinished]
    if as_json:
        show_json({"changed": changed, "skipped": skipped, "damaged": damaged, "turns": checks})
    else:
        say(f"{len(checks)} turns: {len(checks) - changed - skipped} the same, {changed} changed, {skipped} skipped")
    warn_of_damage(opened)
    if damaged:
        raise click.ClickException("the turns after the damage could not be verified")
    if len(checks) == skipped:
        raise click.ClickException("no turn could be verified")
    raise SystemExit(1 if changed else 0)


def warn_of_damage(opened: Recording) -> None:

    for warning in opened.damage.values():
        say(f"Warning: {warning}", "yellow", err=True)


def _summary(turn: int, record: Record) -> dict[str, Any]:
    summary = {
        "turn": turn,
        "started": record.started,
        "model": record.model,
        "dialect": record.dialect,
        "status": record.response.status,
        "ending": record.ending,
        "seconds": round(record.seconds, 2),
        "generations": len(record.upstream),
        "repairs": [asdict(repair) for repair in record.repairs],
    }
    if record.decision:
        summary |= asdict(record.decision)
    if record.prompt_tokens:
        summary |= {"tokens": record.prompt_tokens, "count": "exact"}
    return summary


def _show(check: Check) -> None:

    if check.skipped:
        say(f"turn {check.turn} ({check.model}) skipped: {check.skipped}", "dim")
    if check.changes:
        say(f"turn {check.turn} ({check.model}) changed:", "bold")
        for name, (then, now) in check.changes.items():
            say(f"  {_change_text(name, then, now)}")
        if check.bounded:
            say("  this needs a rendering that wasn't recorded, so the new figure is a bound", "dim")


def _change_text(name: str, then: Any, now: Any) -> str:
    if name == "prompt_digest":
        return "the prompt differs"
    if name == "each_cut":
        name = "the first cut that differs"
        then, now = next((old, new) for old, new in zip_longest(then, now) if old != new)
    return f"{name}: {_value_text(then)} -> {_value_text(now)}"


def _value_text(value: object) -> str:

    if not value:
        return "none"
    match value:
        case dict():
            return cuts_text(value)
        case list():
            return ", ".join(map(_value_text, value))
        case Repair():
            return f"{value.kind} ({value.tool})" if value.tool else value.kind
        case Cut():
            return f"{value.kind}, {value.tokens:,} tokens of message {value.position}"
    return str(value)


def verifier_for(recording: Recording, flags: dict[str, Any]) -> Verifier:
    """Make a verifier from the command line alone, so that every machine gets the same result."""

    overrides = watched_settings(flags, None).settings
    return Verifier(recording, overrides, overrides.context_length if flags["context_length"] else None)
