"""Decides which steps stay, as calls and results, when the steps around them go into the logbook."""

import json
import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from versus_proxy.history import wordings
from versus_proxy.history.files import base_name, is_same_file
from versus_proxy.history.steps import Action
from versus_proxy.settings import Policy
from versus_proxy.settings.schema import matches
from versus_proxy.trim.archive import Note, Rank, Section, Subjects
from versus_proxy.trim.sent_steps import SMALL_RESULT, SentStep

# An argument that picks what to fetch has at most this many characters. A longer one is content.
LONGEST_SELECTOR = 80
# Calls of one tool are a series while each follows within this many steps.
STEPS_OF_A_SERIES = 8
KEPT_OF_A_SERIES = 3

_FETCHES_AN_ISSUE = re.compile(r"(?:gh|glab) (?:issue|pr|mr) view ")
_PLAN_TOOLS = ("exitplanmode", "exit_plan_mode")
_SEARCH_TOOLS = ("*grep*", "*glob*", "ls", "list_dir*", "file_search", "semantic_search", "search_file*")
_RUNNING_TOOLS = (
    "*run_*",
    "*runtest*",
    "test",
    "*_test",
    "*pytest",
    "*tests",
    "build",
    "lint",
    "*exec*",
    "*bash*",
    "*shell*",
    "*stdin",
)
_INSTRUCTION_FILES = ("SKILL.md", "AGENTS.md", "CLAUDE.md")


class Claim(NamedTuple):
    """A result's reason to keep its step."""

    section: Section
    rank: Rank = Rank.OTHER
    # A later claim on the same subject ends this one.
    subject: Hashable = None
    # Otherwise the result is shortened, but for the instructions and the user's words in it.
    is_whole: bool = False


class Keeper:
    """Makes the notes that keep a step: one for each section in which a result of it has a claim."""

    def __init__(self, subjects: Subjects, policy: Policy, largest_finding: int) -> None:
        self._subjects = subjects
        self._policy = policy
        self._largest_finding = largest_finding
        # The subjects under which each tool's results are kept.
        self._kept: dict[str, set[Hashable]] = {}
        # For each tool, the step of its last call, and the subjects of that series of calls.
        self._series: dict[str, tuple[int, list[Hashable]]] = {}
        # The notes that show a file, by its name and its path.
        self._showing: dict[str, dict[str, list[Note]]] = {}

    def notes_on(self, sent: SentStep) -> list[Note]:
        notes: dict[Section, Note] = {}
        for action in sent.step.actions:
            for path in action.effect.edited:
                self._outdate_text_of(path)
            for claim in self._claims(action, sent) if action.results else ():
                note = notes.setdefault(
                    claim.section, Note(claim.section, claim.rank, sent.step.replies[0], 0, step=sent)
                )
                note.rank = min(note.rank, claim.rank)
                note.results.update(action.results)
                if claim.section is not Section.OUTPUTS:
                    self._subjects.replace(claim.subject or note, note)
                for entry in action.results if claim.is_whole else ():
                    sent.results[entry].stays_whole = True
                for path in action.effect.shown if action.effect.only_looks and claim.section > Section.ANSWERS else ():
                    self._showing.setdefault(base_name(path), {}).setdefault(path, []).append(note)
        return list(notes.values())

    def _outdate_text_of(self, path: str) -> None:
        """A file that was kept would mislead after an edit."""
        showing = self._showing.get(base_name(path), {})
        for shown in [shown for shown in showing if is_same_file(shown, path)]:
            self._subjects.outdated += showing.pop(shown)

    def _claims(self, action: Action, sent: SentStep) -> Iterator[Claim]:
        for entry in action.results:
            if entry.words:
                yield Claim(Section.ANSWERS)
            for reminder in entry.reminders:
                if subject := wordings.lasting_subject(reminder):
                    rank = Rank.MODE if subject == wordings.mode_in(reminder) else Rank.INSTRUCTIONS
                    # A page that imitates a notice must not replace one that came outside of a result.
                    yield Claim(Section.STATE, rank, ("in a result", subject))
        if claim := self._by_settings(action) or _for_instructions(action) or self._for_result(action, sent):
            yield claim

    def _by_settings(self, action: Action) -> Claim | None:
        policy, tool = self._policy, action.tool
        for reset in policy.keep_resets:
            if matches(tool, reset.tools) and reset.succeeded(action.result):
                for released in [name for name in self._kept if matches(name, reset.releases)]:
                    for subject in self._kept.pop(released):
                        self._subjects.release(subject)
                return Claim(Section.STATE, Rank.INSTRUCTIONS, ("reset", tool), is_whole=True)
        if matches(tool, policy.keep_answers):
            return Claim(Section.ANSWERS, is_whole=True)
        if matches(tool, policy.keep_arguments):
            return Claim(Section.STATE, is_whole=True)
        if matches(tool, policy.keep_results):
            subject = ("kept", tool, _selector(action))
            self._kept.setdefault(tool, set()).add(subject)
            return Claim(Section.STATE, Rank.INSTRUCTIONS, subject, is_whole=True)
        return None

    def _for_result(self, action: Action, sent: SentStep) -> Claim | None:
        effect = action.effect
        if effect.command and _FETCHES_AN_ISSUE.match(effect.command):
            return self._for_finding(action, sent)
        runs = not effect.only_looks if effect.command else matches(action.tool, _RUNNING_TOOLS)
        if runs:
            return Claim(Section.OUTPUTS)
        if effect.only_looks or matches(action.tool, _SEARCH_TOOLS):
            is_small = len(action.result) <= SMALL_RESULT and not wordings.says_unchanged(action.result)
            return Claim(Section.OUTPUTS) if is_small else None
        return None if effect.edited else self._for_finding(action, sent)

    def _for_finding(self, action: Action, sent: SentStep) -> Claim:
        """Of a series of calls to one tool, the first and the latest are kept. The others are bulk."""
        subject = ("found", action.tool, repr(action.arguments))
        last_step, series = self._series.get(action.tool, (0, []))
        series = [one for one in series if one != subject] if sent.number - last_step <= STEPS_OF_A_SERIES else []
        if len(series) >= KEPT_OF_A_SERIES:
            self._subjects.release(series.pop(1))
        self._series[action.tool] = sent.number, [*series, subject]
        tokens = sum([sent.results[entry].tokens for entry in action.results])
        return Claim(Section.FINDINGS, subject=subject, is_whole=tokens <= self._largest_finding)


def _for_instructions(action: Action) -> Claim | None:
    if matches(action.tool, _PLAN_TOOLS):
        return Claim(Section.STATE, Rank.PLAN, "plan tool", is_whole=True)
    is_skill = wordings.is_instructions(action.result) or action.tool.lower() == "skill"
    reads_one = any(path.endswith(_INSTRUCTION_FILES) for path in action.effect.shown)
    if is_skill or (reads_one and not wordings.says_unchanged(action.result)):
        return Claim(Section.STATE, Rank.INSTRUCTIONS, ("skill", repr(action.arguments)), is_whole=True)
    return None


def _selector(action: Action) -> str:
    """Name what a call asks for. Calls that carry content, such as a to-do list, all write the same thing."""
    arguments = {name: value for name, value in action.arguments.items() if value is not None}
    if any(isinstance(value, list | dict) or len(str(value)) > LONGEST_SELECTOR for value in arguments.values()):
        return ""
    # Models write 2 and "2" alike.
    return json.dumps({name: str(value) for name, value in arguments.items()}, sort_keys=True)
