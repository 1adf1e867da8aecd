"""`versus-proxy explain`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from versus_proxy.cli.options import guard_options, json_option, settings_from, upstream_option, verifier_for

if TYPE_CHECKING:
    from versus_proxy.diagnose.explain import Explanation

DIALECTS = ("ollama", "ollama-generate", "openai-chat", "openai-completion", "openai-responses", "anthropic")
BAR_WIDTH = 30
PARTS = {"system": "system prompt", "history": "messages", "results": "tool results"}


@click.command()
@click.argument("path", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option("--turn", type=int, help="For a recording.  [default: the last]")
@click.option("--dialect", type=click.Choice(DIALECTS), help="For a request file.  [default: by its shape]")
@click.option("--profile", metavar="NAME", help="For a request file: a profile of the settings file.")
@upstream_option
@guard_options
@json_option
def explain(
    path: Path, turn: int | None, dialect: str | None, profile: str | None, as_json: bool, **flags: Any
) -> None:
    """Show where a request's tokens go and what would be cut. PATH is a JSON request, -, or a recording."""
    from versus_proxy.cli.connection import connected
    from versus_proxy.cli.report import show_json
    from versus_proxy.diagnose.explain import explain_request, explain_turn
    from versus_proxy.dialects.routes import BY_NAME, guess_dialect
    from versus_proxy.recording.format import SUFFIX, Recording

    async def of_request() -> "Explanation":
        body = _read_request(path)
        settings = settings_from(flags).for_profile(profile)
        async with connected(settings) as link:
            link.progress("Counting, which loads the model")
            speaks = BY_NAME[dialect]() if dialect else guess_dialect(body)
            return await explain_request(link.guard, speaks.decode(body))

    async def of_turn() -> "Explanation":
        recording = Recording(path)
        return await explain_turn(recording, turn, verifier_for(recording, flags))

    recorded = path.is_dir() or path.suffix == SUFFIX or turn is not None
    explained = asyncio.run(of_turn() if recorded else of_request())
    if as_json:
        show_json(explained)
    else:
        _show(explained)


def _read_request(path: Path) -> dict[str, Any]:
    import json

    from versus_proxy.chat.reading import checked_object

    with click.open_file(path, "rb") as file:
        try:
            return checked_object(json.load(file), str(path))
        except (ValueError, RecursionError) as error:
            raise click.ClickException(f"{path} is not one JSON request: {error}") from None


def _show(explained: "Explanation") -> None:
    from versus_proxy.cli.report import say, show_table

    _show_parts(explained)
    if explained.hidden_tools:
        say(f"\nHidden tools: {', '.join(explained.hidden_tools)}")
    if explained.repairs:
        say()
        repairs = ([repair.words, repair.tool, repair.count] for repair in explained.repairs)
        show_table(["repair", "tool", "times"], repairs)

    if explained.refusal:
        say(f"\nIt would be refused: {explained.refusal}", "red")
    elif explained.action == "unguarded":
        _show_unguarded(explained)
    elif explained.action == "trim":
        _show_trim(explained)
    else:
        say("\nNothing would be cut.", "green")


def _show_parts(explained: "Explanation") -> None:
    from versus_proxy.cli.report import bar, say, show_table

    whole = max(explained.window, explained.prompt_tokens + explained.reserve)
    is_trimmed = explained.action == "trim"
    rows: list[list[object]] = []

    def add_row(name: str, tokens: int, after: int | None) -> None:
        row: list[object] = [name, tokens, bar(tokens / whole, BAR_WIDTH)]
        rows.append([*row, after] if is_trimmed else row)

    for kind, tokens in explained.parts.items():
        if tokens:
            add_row(PARTS.get(kind, kind), tokens, explained.parts_after[kind])
        if kind == "tools" and explained.servers.keys() != {"other"}:
            for server, cost in explained.servers.items():
                add_row(f"  {server}", cost, None)
    add_row("kept for the reply", explained.reserve, explained.reserve)

    columns = ["part", "tokens", ""]
    if is_trimmed:
        columns.append("after the trim")
    title = (
        f"{explained.model}: {explained.prompt_tokens:,} tokens ({explained.count}), "
        f"with a budget of {explained.budget:,} in a window of {explained.window:,}\n"
    )
    show_table(columns, rows, title)
    say("\nThe size of each part is an estimate. `template` is the rest: the model's markup, and any margin of ours.")


def _show_unguarded(explained: "Explanation") -> None:
    from versus_proxy.cli.report import say

    say("\nIt offers web search, which only Ollama's own route can run, so it would go there unguarded.", "yellow")
    if explained.prompt_tokens > explained.window:
        say("It is larger than the window, so Ollama would drop its oldest messages and tell nobody.", "red")
    elif explained.prompt_tokens > explained.budget:
        say("It is over the budget, so the reply may run out of room.", "red")
    say("To have it guarded, turn off the client's web search, or hide that tool with deny_tools.")


def _show_trim(explained: "Explanation") -> None:
    from versus_proxy.cli.report import cuts_text, plain, say, show_table
    from versus_proxy.diagnose.wording import CUT_WORDS, size_text

    left = sum(explained.parts_after.values())
    say(f"\nA trim would leave {size_text(left, explained.count_after)}:", "yellow")
    if explained.abridged_tools:
        say(f"  tools shown in a shorter form: {', '.join(explained.abridged_tools)}")
    if explained.cuts:
        say(f"  messages cut, by kind: {cuts_text(explained.cuts)}")
    rows = []
    for cut in explained.cut_list:
        lost = CUT_WORDS[cut.kind]
        what = plain(f"{lost}, with the user's own words", "red") if cut.instruction else lost
        rows.append([cut.position, cut.role, cut.tool, cut.tokens, what])
    if rows:
        say()
        show_table(["position", "role", "tool", "tokens (estimate)", "what is cut"], rows)
