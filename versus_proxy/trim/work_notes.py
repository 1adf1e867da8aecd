"""Notes on what was done in a step: a line for each call, the files changed, and results that must outlive the step."""

import json
from collections.abc import Hashable, Iterator
from dataclasses import replace

from versus_proxy.history import sentences
from versus_proxy.history.files import base_name
from versus_proxy.history.steps import Action, Entry, Step
from versus_proxy.settings import Policy
from versus_proxy.settings.schema import matches
from versus_proxy.trim import lines
from versus_proxy.trim.notes import Note, Notebook, Shelf

# In characters. A file or a command's output that is longer is bulk, and can be fetched again.
SMALL_RESULT = 800
LONGEST_QUOTE = 4000
# An argument that picks what to fetch is no longer than this. A longer one is content.
LONGEST_SELECTOR = 80

RESULT = "The result was:"
NEW_TEXT = "The new text was:"
FAILED_CHANGE = "failed change"
_PLAN_TOOLS = ("exitplanmode", "exit_plan_mode")
_SEARCH_TOOLS = ("*grep*", "*glob*", "ls", "list_dir*", "*_search", "search_file*")


class WorkNotes:
    def __init__(self, notebook: Notebook, policy: Policy) -> None:
        self._notebook = notebook
        self._policy = policy
        self._changed: set[str] = set()
        # The subjects under which each tool's results are kept.
        self._kept: dict[str, set[Hashable]] = {}

    def on_step(self, step: Step) -> list[Note]:
        notes: list[Note] = []
        for number, action in enumerate(step.actions, 1):
            reply = step.replies[-1]
            place = (reply.position, number)
            source = action.results[0] if action.results else reply
            line = self._notebook.note(Shelf.LINES, place, lines.line_for(action), source)
            line.tally = _tally(action)
            notes.append(line)
            if fuller := self._on_state(action, line) or self._on_result(action, line):
                notes.append(fuller)
            if action.effect.changed:
                notes += self._on_files(action, place, source)
        return notes

    def _on_files(self, action: Action, place: tuple[int, int], source: Entry) -> Iterator[Note]:
        # A command that fails may have written its files first.
        failed = action.outcome.refused if action.effect.command else action.outcome.failed
        for path in action.effect.changed:
            # A small file that was quoted before would now mislead.
            self._notebook.replace(("text of", base_name(path)))
            if path in self._changed:
                continue
            note = self._notebook.note(Shelf.FILES, place, path, source)
            self._notebook.replace(("file", path), note)
            if failed:
                note.tally = FAILED_CHANGE
            else:
                self._changed.add(path)
            yield note

    def _on_state(self, action: Action, line: Note) -> Note | None:
        policy = self._policy
        tool = action.tool
        subject: Hashable
        for reset in policy.keep_resets:
            if matches(tool, reset.tools) and reset.succeeded(action.result):
                self._release(reset.releases)
                return self._kept_whole(action, line, ("reset", tool))
        if matches(tool, policy.keep_answers):
            note = self._kept_whole(action, line, None)
            note.shelf, note.ages = Shelf.LONG_WORDS, False
            return note
        if matches(tool, policy.keep_arguments):
            return self._kept_whole(action, line, None)
        if matches(tool, policy.keep_results):
            subject = ("kept", tool, _selector(action))
            self._kept.setdefault(tool, set()).add(subject)
            return self._kept_whole(action, line, subject)
        if sentences.is_instructions(action.result) or (tool.lower() == "skill" and len(action.result) > SMALL_RESULT):
            return self._kept_whole(action, line, ("skill", line.text))
        if matches(tool, _PLAN_TOOLS):
            return self._on_plan(action, line)
        return None

    def _kept_whole(self, action: Action, line: Note, subject: Hashable) -> Note:
        text = lines.quoting(lines.whole_call(action), RESULT, action.result)
        note = self._notebook.note(Shelf.STATE, line.place, text, line.source)
        if subject:
            note.ages = False
            self._notebook.replace(subject, note)
        return note

    def _on_plan(self, action: Action, line: Note) -> Note:
        """Claude Code has the plan in the call, in the result, or in both."""
        plan = action.arguments.get("plan")
        is_only_in_call = isinstance(plan, str) and plan not in action.result
        text = lines.whole_call(action) if is_only_in_call else "You proposed a plan."
        note = self._notebook.note(Shelf.PLANS, line.place, lines.quoting(text, RESULT, action.result), line.source)
        self._notebook.replace("plan tool", note)
        return note

    def _release(self, globs: tuple[str, ...]) -> None:
        for tool in [tool for tool in self._kept if matches(tool, globs)]:
            for subject in self._kept.pop(tool):
                self._notebook.replace(subject)

    def _on_result(self, action: Action, line: Note) -> Note | None:
        effect, outcome = action.effect, action.outcome
        output = outcome.output if action.result else ""
        if effect.command:
            only_shows = effect.shown and "|" not in effect.command
            if output and (outcome.failed or (not only_shows and lines.looks_failed(output))):
                return self._on_failure(action, line)
            self._notebook.replace(("run", effect.command))
        elif effect.changed and not outcome.failed:
            if not effect.new_text.strip() or len(effect.new_text) > LONGEST_QUOTE:
                return None
            return self._notebook.note(
                Shelf.NEW_TEXT, line.place, lines.quoting(line.text, NEW_TEXT, effect.new_text), line.source
            )
        if not output.strip() or sentences.says_unchanged(output):
            return None
        is_finding = not (effect.command or effect.shown or effect.changed or matches(action.tool, _SEARCH_TOOLS))
        if len(output) > (LONGEST_QUOTE if is_finding else SMALL_RESULT):
            return None
        note = self._quoting(output, Shelf.FINDINGS if is_finding else Shelf.SMALL_RESULTS, line)
        self._notebook.replace((line.text, output), note)
        for path in effect.shown:
            self._notebook.add(("text of", base_name(path)), note)
        return note

    def _on_failure(self, action: Action, line: Note) -> Note:
        """After the next failure it is one small result among others, until its command runs again."""
        last = self._quoting(lines.end_of(action.outcome.output), Shelf.LAST_FAILURE, line)
        last.successors = (replace(last, shelf=Shelf.SMALL_RESULTS),)
        self._notebook.replace("failure", last)
        self._notebook.replace(("run", action.effect.command), last, *last.successors)
        return last

    def _quoting(self, output: str, shelf: Shelf, line: Note) -> Note:
        return self._notebook.note(shelf, line.place, lines.quoting(line.text, RESULT, output), line.source)


def _tally(action: Action) -> str:
    if action.effect.command:
        return "command"
    if action.effect.changed:
        return "edit"
    return "read" if action.effect.shown else "other call"


def _selector(action: Action) -> str:
    """What a call asks for. Calls that carry content, such as a to-do list, all write the same thing."""
    arguments = {name: value for name, value in action.arguments.items() if value is not None}
    if any(isinstance(value, list | dict) or len(str(value)) > LONGEST_SELECTOR for value in arguments.values()):
        return ""
    # Models write 2 and "2" alike.
    return json.dumps({name: str(value) for name, value in arguments.items()}, sort_keys=True)
