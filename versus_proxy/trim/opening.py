"""Parts the messages before the first reply into what always stays and what the user asked."""

from dataclasses import dataclass, field, replace

from versus_proxy.chat import Message
from versus_proxy.chat.messages import with_content
from versus_proxy.history.steps import Entry, Step
from versus_proxy.history.wrappers import CONTEXT_TAGS, unwrap


@dataclass(slots=True)
class Opening:
    # The system prompt, and the context that a client opens with.
    fixed: list[Message] = field(default_factory=list)
    # Without that context.
    rest: list[Entry] = field(default_factory=list)
    # Whether a whole message of the user's role has left, in whose place the logbook can stand.
    leaves_a_place: bool = False

    def with_logbook(self, logbook: Message) -> list[Message]:
        """Some templates demand that roles alternate, so the logbook adds no message of the user's to a run of them."""
        if self.leaves_a_place or not self.fixed or self.fixed[-1].get("role") != "user":
            return [*self.fixed, logbook]
        last = self.fixed[-1]
        return [*self.fixed[:-1], last | logbook | {"content": f"{last.get('content', '')}\n\n{logbook['content']}"}]


def part_opening(step: Step) -> Opening:
    opening = Opening()
    for entry in step.entries:
        if not entry.is_request and not entry.is_result:
            opening.fixed.append(entry.message)
            continue
        unwrapped = unwrap(entry.text, CONTEXT_TAGS)
        if unwrapped.blocks:
            context = with_content(entry.message, "\n".join(unwrapped.blocks))
            context.pop("images", None)
            opening.fixed.append(context)
        else:
            opening.leaves_a_place = True
        opening.rest.append(replace(entry, text=unwrapped.text))
    return opening
