"""Printing reports. Whatever came from a user or a server stays text: no markup, no control codes."""

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

UNFOLDED_WIDTH = 200


def plain(value: object, style: str = "") -> Text:
    if isinstance(value, Text):
        return value
    if value is None:
        value = ""
    text = f"{value:,}" if type(value) is int else str(value)
    return Text("".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text), style)


def say(value: object = "", style: str = "", *, err: bool = False) -> None:
    Console(stderr=err, soft_wrap=True).print(plain(value, style))


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_header=any(columns), show_edge=False, pad_edge=False)
    for at, name in enumerate(columns):
        numbers = all(row[at] is None or type(row[at]) in (int, float) for row in rows)
        table.add_column(plain(name), justify="right" if numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    if title:
        say(title, "bold")
    console = Console()
    if not console.is_terminal:
        # In a pipe or a log, a folded cell can't be searched for.
        console = Console(width=UNFOLDED_WIDTH)
    console.print(table)


def bar(share: float, width: int) -> Text:
    # A redirected Windows console has no block characters.
    return Text(("#" if Console().options.ascii_only else "█") * math.ceil(share * width), "blue")


def memory_text(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if abs(size) >= 2**30 else f"{size / 2**20:,.1f} MiB"


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=dataclasses.asdict))


def cuts_text(cuts: dict[str, int]) -> str:
    return ", ".join(f"{kind} {count}" for kind, count in cuts.items())
