"""`versus-proxy demo`."""

import asyncio

import click

from versus_proxy.cli.options import json_option


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """See what Ollama alone did with a long conversation, and what the proxy does. Needs no Ollama."""
    from versus_proxy.cli.report import plain, say, show_json, show_table
    from versus_proxy.recording.demo import DemoTurn, Side, demo_turns

    async def gather() -> list[DemoTurn]:
        return [turn async for turn in demo_turns()]

    def cells(side: Side) -> list[object]:
        lost = " and ".join(name for name, kept in (("task", side.has_task), ("tools", side.has_tools)) if not kept)
        return [side.tokens, plain(f"{side.outcome}, {f'{lost} LOST' if lost else 'task kept'}", "red" if lost else "")]

    turns = asyncio.run(gather())
    if as_json:
        return show_json(turns)
    say(f"An agent gets a task and reads one file a turn, in a window of {turns[0].window:,} tokens.\n")
    show_table(
        ["turn", "sent", "read", "Ollama alone", "read", "through versus-proxy"],
        ([turn.turn, turn.history_tokens, *cells(turn.alone), *cells(turn.guarded)] for turn in turns),
    )
    alone, guarded = (sum(not getattr(turn, side).has_task for turn in turns) for side in ("alone", "guarded"))
    say(f"\nOllama alone lost the task in {alone} of {len(turns)} turns. Through the proxy: {guarded}.")
    say("Ollama's side is a recording; the proxy's was decided just now. Next: versus-proxy doctor")
    return None
