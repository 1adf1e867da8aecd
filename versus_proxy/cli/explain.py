"""`versus-proxy explain`: where one request's tokens go, and what the guard would cut from it."""

import asyncio
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import click

from versus_proxy.chat import Chat
from versus_proxy.chat.repairs import HistoryKind
from versus_proxy.chat.wire import checked_object
from versus_proxy.cli.connection import connected
from versus_proxy.cli.options import guard_options, json_option, settings_from, upstream_option
from versus_proxy.cli.prompts import ShownPrompt, prompt_of_request, prompt_of_turn, show_prompt
from versus_proxy.cli.recording import verifier_for
from versus_proxy.cli.report import bar, plain, say, show_json, show_table
from versus_proxy.diagnose.wording import RepairCount, count_repairs, cut_text, size_text
from versus_proxy.dialects.addresses import BY_NAME, guess_dialect
from versus_proxy.guard.decisions import Decision, Refusal, break_down
from versus_proxy.guard.guard import Guard
from versus_proxy.recording.format import SUFFIX, Recording, RecordingError
from versus_proxy.recording.record import Record
from versus_proxy.recording.verify import Verifier
from versus_proxy.trim import Cut, count_by_kind
from versus_proxy.upstream.protocol import Upstream

DIALECTS = ("ollama", "ollama-generate", "openai-chat", "openai-completion", "openai-responses", "anthropic")
BAR_WIDTH = 30
PARTS = {"system": "system prompt", "history": "messages", "results": "tool results"}


@dataclass(frozen=True, slots=True)
class Explanation:
    model: str
    prompt_tokens: int
    count: str
    window: int
    reserve: int
    budget: int
    parts: dict[str, int]
    servers: dict[str, int]
    tools: dict[str, int]
    hidden_tools: tuple[str, ...]
    action: str
    cuts: dict[str, int]
    cut_list: tuple[Cut, ...]
    abridged_tools: tuple[str, ...]
    repairs: list[RepairCount]
    parts_after: dict[str, int]
    # What kind of figure the sum of `parts_after` is.
    count_after: str
    refusal: str | None


async def explain_request(guard: Guard[Upstream], chat: Chat) -> Explanation:
    if unguarded := await guard.without_observe().unguarded(chat):
        return _explain(unguarded, unguarded.size.tokens, unguarded.size.label)
    decision = await guard.without_observe().fit(chat)
    size = (await guard.count(chat)).size
    return _explain(decision, size.tokens, size.label)


async def explain_turn(recording: Recording, turn: int | None, verifier: Verifier) -> Explanation:
    """Explain a recorded turn. With no `turn`, take the last one that reached the guard."""
    record = _chosen(recording, turn)
    again = await verifier.decide(record, never_observe=True)
    decision = again.decision
    went_whole = record.decision and record.decision.action == "pass" and not record.decision.would
    if went_whole and record.prompt_tokens and not again.reshaped:
        explained = _explain(decision, record.prompt_tokens, "exact")
    elif decision.action == "trim" and decision.size.label == "exact":
        explained = _explain(decision, decision.untrimmed, "bound")
    else:
        explained = _explain(decision, decision.untrimmed, decision.size.label)
    of_reply = [repair for repair in record.repairs if repair.kind not in get_args(HistoryKind)]
    return replace(explained, repairs=explained.repairs + count_repairs(of_reply))


def _chosen(recording: Recording, turn: int | None) -> Record:
    chosen = None
    count = 0
    for number, record in recording.chats():
        count += 1
        if number == turn or (turn is None and record.facts):
            chosen = record
    if chosen is None:
        raise RecordingError(f"there is no such turn; the recording has {count}, which `recording list` shows")
    return chosen


def _explain(decision: Decision, tokens: int, label: str) -> Explanation:
    parts = break_down(decision.request.chat, decision.sizer.model, decision.sizer.costs, tokens)
    trimmed = bool(decision.cuts or decision.abridged)
    after = decision.parts() if trimmed else parts
    return Explanation(
        model=decision.chat.model,
        prompt_tokens=tokens,
        count=label,
        window=decision.budget.window,
        reserve=decision.budget.reserve,
        budget=decision.budget.prompt,
        parts=parts.kinds,
        servers=parts.servers,
        tools=parts.tools,
        hidden_tools=decision.request.hidden_tools,
        action=decision.action,
        cuts=count_by_kind(decision.cuts),
        cut_list=decision.cuts,
        abridged_tools=decision.abridged,
        repairs=count_repairs(decision.request.repairs),
        parts_after=after.kinds,
        count_after=decision.size.label if trimmed else label,
        refusal=decision.error.message if isinstance(decision, Refusal) else None,
    )


@click.command()
@click.argument("path", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option("--turn", type=int, help="For a recording.  [default: the last]")
@click.option("--prompt", "shows_prompt", is_flag=True, help="Print what the model is sent, in place of the figures.")
@click.option("--dialect", type=click.Choice(DIALECTS), help="For a request file.  [default: by its shape]")
@click.option("--profile", metavar="NAME", help="For a request file: a profile of the settings file.")
@upstream_option
@guard_options
@json_option
def explain(
    path: Path,
    turn: int | None,
    shows_prompt: bool,
    dialect: str | None,
    profile: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Show where a request's tokens go and what would be cut. PATH is a JSON request, -, or a recording."""

    async def of_request() -> Explanation | ShownPrompt:
        body = _read_request(path)
        settings = settings_from(flags).for_profile(profile)
        async with connected(settings) as link:
            link.progress("Counting, which loads the model")
            speaks = BY_NAME[dialect]() if dialect else guess_dialect(body)
            return await (prompt_of_request if shows_prompt else explain_request)(link.guard, speaks.decode(body))

    async def of_turn() -> Explanation | ShownPrompt:
        recording = Recording(path)
        verifier = verifier_for(recording, flags)
        if shows_prompt:
            return await prompt_of_turn(_chosen(recording, turn), verifier, as_recorded=not any(flags.values()))
        return await explain_turn(recording, turn, verifier)

    recorded = path.is_dir() or path.suffix == SUFFIX or turn is not None
    if recorded and (profile or dialect):
        raise click.UsageError("--profile and --dialect are for a request file; a recorded turn has its own")
    explained = asyncio.run(of_turn() if recorded else of_request())
    if as_json:
        show_json(explained)
    elif isinstance(explained, ShownPrompt):
        show_prompt(explained)
    else:
        _show(explained)


def _read_request(path: Path) -> dict[str, Any]:

    with click.open_file(path, "rb") as file:
        try:
            return checked_object(json.load(file), str(path))
        except (ValueError, RecursionError) as error:
            raise click.ClickException(f"{path} is not one JSON request: {error}") from None


def _show(explained: Explanation) -> None:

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
        say(
            "\nIt fits, and offers web search, so it would go unguarded to Ollama's own route, which runs that.",
            "yellow",
        )
    elif explained.action == "trim":
        _show_trim(explained)
    else:
        say("\nNothing would be cut.", "green")


def _show_parts(explained: Explanation) -> None:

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


def _show_trim(explained: Explanation) -> None:

    left = sum(explained.parts_after.values())
    say(f"\nA trim would leave {size_text(left, explained.count_after)}:", "yellow")
    if explained.abridged_tools:
        say(f"  tools shown in a shorter form: {', '.join(explained.abridged_tools)}")
    if explained.cuts:
        say(f"  cuts, by kind: {', '.join(f'{kind} ({count})' for kind, count in explained.cuts.items())}")
    rows = []
    for cut in explained.cut_list:
        lost = cut_text(cut)
        what = plain(f"{lost}, with the user's own words", "red") if cut.instruction else lost
        rows.append([cut.position, cut.tokens, what])
    if rows:
        say()
        show_table(["position", "tokens lost (estimate)", "what is cut"], rows)
