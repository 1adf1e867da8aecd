"""What the next step is likely to need: the files that are being worked on, as they are now."""

from collections import defaultdict
from dataclasses import dataclass

from versus_proxy.chat import Call
from versus_proxy.trim.files import files_in_command, text_arguments
from versus_proxy.trim.groups import Kind, MessageGroup, Round
from versus_proxy.trim.views import FileViews, View

# A step ages by one with each round. While it is in use it ages more slowly, and if it shows no file, faster.
AGEING_IN_USE = 0.4
AGEING_WITHOUT_FILE = 8
# For this many rounds after a call came back to a file, the agent counts as working on files.
ROUNDS_IN_USE = 30
# A path, an old text and a new one.
TEXTS_IN_AN_EDIT = 3


@dataclass(slots=True)
class _Work:
    """What one call had to do with files."""

    files: list[str]
    view: View
    # The argument that holds the text which an edit replaced.
    old_text: str | None


class Relevance:
    """Follows the calls of a history, to tell how long each has been of no use."""

    def __init__(self) -> None:
        self._now = 0
        # The reply that the user's latest turn answers, such as a plan to which they said yes.
        self._answered: MessageGroup | None = None
        self._last_touched: dict[str, int] = {}
        # The last round in which a call came back to a file.
        self._last_return: int | None = None
        self._views: defaultdict[str, FileViews] = defaultdict(FileViews)
        # By the identity of each call, since a dict can't be a key.
        self._work: dict[int, _Work] = {}

    def note(self, added: Round) -> None:
        step = added.step
        if not step:
            return
        self._now = step.round
        if added.turn:
            self._answered = step
        outputs: defaultdict[int, list[str]] = defaultdict(list)
        for result in step.of_kind(Kind.OUTPUT):
            outputs[id(result.call)].append(result.text)
        for call, named in zip(step.calls, step.files, strict=True):
            files = named or files_in_command(call)
            if named:
                self._work[id(call)] = self._work_on(files, call, outputs[id(call)])
            elif files:
                self._work[id(call)] = self._viewed(files, outputs[id(call)])
            if not self._last_touched.keys().isdisjoint(files):
                self._last_return = step.round
            self._last_touched |= dict.fromkeys(files, step.round)

    @property
    def has_files_in_use(self) -> bool:
        return self._last_return is not None and self._now - self._last_return < ROUNDS_IN_USE

    def shows_only_files(self, step: MessageGroup) -> bool:
        return all(id(call) in self._work for call in step.calls)

    def idle(self, step: MessageGroup, call: Call | None) -> float:
        """For how many rounds this call, or else the step's text, counts as having been of no use."""
        age = self._now - step.round
        if step is self._answered and not call:
            return age * AGEING_IN_USE
        work = self._work.get(id(call))
        if not work or work.view.is_replaced:
            return age * AGEING_WITHOUT_FILE
        untouched = self._now - max([self._last_touched[file] for file in work.files])
        return untouched + (age - untouched) * AGEING_IN_USE

    def least_idle(self, step: MessageGroup) -> float:
        least = self.idle(step, None)
        for call in step.calls:
            least = min(least, self.idle(step, call))
        return least

    def is_replaced(self, call: Call | None) -> bool:
        work = self._work.get(id(call))
        return work is not None and work.view.is_replaced

    def old_text_of(self, call: Call) -> str | None:
        work = self._work.get(id(call))
        return work.old_text if work else None

    def _work_on(self, files: list[str], call: Call, outputs: list[str]) -> _Work:
        """An edit's old text is the argument that only quotes what was seen of its file."""
        views = self._views[files[0]]
        texts = text_arguments(call)
        written = {name: text for name, text in texts.items() if not text.endswith(files[0])}
        if len(texts) >= TEXTS_IN_AN_EDIT:
            quotes = [name for name, text in written.items() if views.has_shown(text)]
            if quotes:
                old_text = max(quotes, key=lambda name: len(written[name]))
                views.forget(written.pop(old_text))
                return self._viewed(files, list(written.values()), old_text)
        return self._viewed(files, [*written.values(), *outputs])

    def _viewed(self, files: list[str], texts: list[str], old_text: str | None = None) -> _Work:
        view = View(texts)
        self._views[files[0]].add(view)
        return _Work(files, view, old_text)
