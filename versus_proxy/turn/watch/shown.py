"""What the client has been given in this turn, so that a later generation gives it nothing twice."""

from versus_proxy.chat import Call, call_arguments, tool_name
from versus_proxy.chat.events import Event, Text, Thinking
from versus_proxy.turn.echo import EchoFilter


class Shown:
    """The one reply that the client sees, over all of a turn's generations."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        # Whether the latest generation has said anything that the client didn't have.
        self.has_new_text = False
        # One list of pieces for each generation.
        self._texts: list[list[str]] = []
        self._thoughts: list[list[str]] = []
        self._called_earlier = False
        self._spoke_earlier = False
        self._muted = False
        self._text_echo = EchoFilter([])
        self._thinking_echo = EchoFilter([])

    @property
    def latest_text(self) -> str:
        """As the model wrote it in the latest generation."""
        return "".join(self._texts[-1])

    @property
    def latest_thinking(self) -> str:
        return "".join(self._thoughts[-1])

    @property
    def thought(self) -> str:
        """The longest of the turn."""
        return max(map("".join, self._thoughts), key=len)

    @property
    def spoke(self) -> bool:
        return self._spoke_earlier or bool(self._texts and not self._muted and self.latest_text.strip())

    def begin_generation(self, *, calls_only: bool) -> None:
        texts = ["".join(pieces) for pieces in self._texts]
        self._spoke_earlier = self.spoke
        self._muted = calls_only
        self._called_earlier = bool(self.calls)
        self.has_new_text = False
        self._text_echo = EchoFilter(texts)
        self._thinking_echo = EchoFilter(["".join(pieces) for pieces in self._thoughts])
        self._texts.append([])
        self._thoughts.append([])

    def text(self, event: Text) -> list[Event]:
        self._texts[-1].append(event.text)
        return self._new_text(Text(self._text_echo.feed(event.text), event.chunk))

    def thinking(self, event: Thinking) -> list[Event]:
        self._thoughts[-1].append(event.text)
        # Clients expect thinking before the answer, not in the middle of it.
        if self._spoke_earlier or self._called_earlier:
            return []
        new = self._thinking_echo.feed(event.text)
        return [Thinking(new, event.chunk)] if new else []

    def end_generation(self) -> list[Event]:
        return self._new_text(Text(self._text_echo.flush()))

    def text_at_end(self, event: Text) -> list[Event]:
        """For text that an earlier generation held back."""
        self._spoke_earlier = self._spoke_earlier or bool(event.text.strip())
        return [event] if event.text else []

    def add_call(self, call: Call) -> Call:
        """The call with its place in the whole reply, which Ollama counts within one generation."""
        if call["function"].get("index", len(self.calls)) != len(self.calls):
            call = {**call, "function": {**call["function"], "index": len(self.calls)}}
        self.calls.append(call)
        return call

    def _new_text(self, event: Text) -> list[Event]:
        if self._muted:
            return []
        if event.text.strip():
            self.has_new_text = True
        return [event] if event.text else []


def is_among(call: Call, others: list[Call]) -> bool:
    return any(_essence(call) == _essence(other) for other in others)


def _essence(call: Call) -> object:
    return tool_name(call), call_arguments(call)
