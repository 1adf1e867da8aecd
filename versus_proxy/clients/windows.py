"""Which window to tell each client: the real one (honest), or a large one while the proxy trims (managed)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from versus_proxy.clients.target import Target, calls_for_lean, reply_limit
from versus_proxy.guard.budget import Budget
from versus_proxy.settings.schema import MANAGED_PROFILE, STRICT_PROFILE

Fit = Literal["honest", "managed", "too small"]

# The work between two summaries that an honest window must leave: about twenty rounds.
ROOM_FOR_HONEST = 28000
# One call and a file's worth of result.
ONE_ROUND = 2000


@dataclass(frozen=True, slots=True)
class Habits:
    """How a client fills a window. The sizes are those of its first request, in Qwen's tokens."""

    title: str
    own_prompt: int
    # With its tools abridged as far as they go.
    least_prompt: int
    # The recent rounds and files that it puts back beside a summary.
    kept_after_summary: int
    # The size at which it asks for a summary, given the window that it was told and its limit on a reply.
    # None for a client that sends its files again with each request.
    compacts_at: Callable[[Budget, int], int] | None


def codex_compacts_at(told: Budget, reply: int) -> int:
    return told.prompt * 9 // 10


def _vscode_compacts_at(told: Budget, reply: int) -> int:
    return told.prompt * 80 // 100


def _opencode_compacts_at(told: Budget, reply: int) -> int:
    return told.window - reply


def _claude_code_compacts_at(told: Budget, reply: int) -> int:
    for_summary = min(reply, 20000)
    margin = 13000
    return told.window - for_summary - margin


def _qwen_code_compacts_at(told: Budget, reply: int) -> int:
    usual = told.window * 85 // 100
    kept_free = 33000
    return min(usual, told.window - kept_free) if told.window > kept_free else usual


def _cline_compacts_at(told: Budget, reply: int) -> int:
    return told.window * 81 // 100


def _continue_compacts_at(told: Budget, reply: int) -> int:
    for_prompt = told.window - reply
    largest_margin = 15000
    return for_prompt - min(max(reply, for_prompt // 5), largest_margin)


HABITS = {
    "vscode": Habits("VS Code", 16900, 5500, 2400, _vscode_compacts_at),
    "opencode": Habits("OpenCode", 7700, 2700, 6400, _opencode_compacts_at),
    "codex": Habits("Codex", 7700, 2600, 100, codex_compacts_at),
    "claude-code": Habits("Claude Code", 12800, 5100, 2000, _claude_code_compacts_at),
    "qwen-code": Habits("Qwen Code", 19300, 8400, 5000, _qwen_code_compacts_at),
    "cline": Habits("Cline", 5500, 1900, 20000, _cline_compacts_at),
    "continue": Habits("Continue", 1700, 800, 0, _continue_compacts_at),
    "aider": Habits("Aider", 600, 600, 0, None),
}

# The `own_prompt` and `least_prompt` of each client that has a lean set-up.
LEAN_PROMPTS = {
    "vscode": (16600, 5500),
    "opencode": (7000, 2700),
    "codex": (5300, 1900),
    "claude-code": (6400, 2500),
    "qwen-code": (16200, 6800),
    "cline": (3200, 1300),
}


def habits_of(client: str, *, lean: bool) -> Habits:
    if not lean or client not in LEAN_PROMPTS:
        return HABITS[client]
    own, least = LEAN_PROMPTS[client]
    return replace(HABITS[client], own_prompt=own, least_prompt=least)


def clients_by_fit(budget: Budget) -> dict[Fit, list[str]]:
    """Group the clients' `setup` names by how a real window suits them."""
    fits: dict[Fit, list[str]] = {"honest": [], "managed": [], "too small": []}
    for client in HABITS:
        habits = habits_of(client, lean=calls_for_lean(budget))
        if not _holds(habits.least_prompt, budget):
            fits["too small"].append(client)
        elif _is_cramped(habits, budget):
            fits["managed"].append(client)
        else:
            fits["honest"].append(client)
    return fits


def best_profile(client: str, target: Target) -> str | None:
    """Choose the built-in profile that suits a client, for a user who has chosen none."""
    habits = habits_of(client, lean=target.is_lean)
    if habits.compacts_at is None:
        return STRICT_PROFILE
    # A managed window is only safe while the proxy trims.
    if target.on_overflow == "trim" and not target.client_window and _is_cramped(habits, target.budget):
        return MANAGED_PROFILE
    return None


def compaction_point(client: str, target: Target) -> int | None:
    rule = HABITS[client].compacts_at
    return max(0, rule(target.told_budget, target.reply_limit)) if rule else None


def explain_choice(client: str, target: Target) -> str:
    """Say which window the client is told, and why."""
    habits = habits_of(client, lean=target.is_lean)
    told = f"{habits.title} is told {target.told_window:,} tokens"
    if habits.compacts_at is None:
        kind = "managed" if target.is_managed else "honest"
        return f"The window is {kind}: {told}. It sends its files with each request, and they must arrive whole."
    own_prompt = f"Its own prompt takes about {habits.own_prompt:,}"
    if target.is_managed:
        return (
            f"The window is managed: {told}, and the proxy trims to the real size. {own_prompt}, "
            f"so told the truth it would have {_room(habits, target.budget):,} to work in between summaries."
        )
    return (
        f"The window is honest: {told}, and will compact at about {compaction_point(client, target):,}. {own_prompt}, "
        f"and it has {_room(habits, target.told_budget):,} to work in between summaries."
    )


def window_warnings(client: str, target: Target) -> list[str]:
    habits = habits_of(client, lean=target.is_lean)
    budget = target.budget
    larger = "Start the proxy with a larger --context-length; `versus-proxy size MODEL` finds the largest that fits."
    warnings = []
    if not _holds(habits.least_prompt, budget):
        warnings.append(
            f"This window is too small for {habits.title}. Its own prompt takes at least {habits.least_prompt:,} "
            f"tokens and a tool's result about {ONE_ROUND:,}, but a prompt may take only {budget.prompt:,}. {larger}"
        )
    elif not _holds(habits.own_prompt, budget):
        warnings.append(
            f"This window is too small for {habits.title}'s whole prompt of about {habits.own_prompt:,} tokens and "
            f"a tool's result. It fits only with its tools abridged, and little history stays. {larger}"
        )
    if habits.compacts_at is None:
        if target.on_overflow != "refuse":
            warnings.append(f'{habits.title} may edit a file that it saw only in part. Set on_overflow = "refuse".')
    elif target.is_managed and target.on_overflow != "trim":
        warnings.append(f'A managed window needs on_overflow = "trim", and here it is "{target.on_overflow}".')
    elif not target.is_managed and _is_cramped(habits, budget):
        warnings.append(
            f"{habits.title} will summarise often in this window. A managed one avoids that: "
            'it takes client_window = "256k" and on_overflow = "trim" in the profile that the client uses.'
        )
    return warnings


def _holds(own_prompt: int, budget: Budget) -> bool:
    return own_prompt + ONE_ROUND <= budget.prompt


def _room(habits: Habits, budget: Budget) -> int | None:
    """Estimate the tokens of work between two summaries, for a client that is told the real window."""
    if habits.compacts_at is None:
        return None
    return max(0, habits.compacts_at(budget, reply_limit(budget)) - habits.own_prompt - habits.kept_after_summary)


def _is_cramped(habits: Habits, budget: Budget) -> bool:
    room = _room(habits, budget)
    return room is not None and room < ROOM_FOR_HONEST
