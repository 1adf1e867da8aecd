"""The window that a request will run with, and how it divides into prompt and reply."""

from dataclasses import dataclass

from versus_proxy.chat import Json
from versus_proxy.settings import Policy, Settings
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import ASSUMED_WINDOW, Source, Window

# The smallest default of the versions whose ps has no window to learn from.
OLD_DEFAULT_WINDOW = 2048
DEFAULT_RESERVE = 4096
DEFAULT_RESERVE_SHARE = 0.25
# One reserve serves requests of every window, so it must not swallow a small one.
LARGEST_RESERVE_SHARE = 0.75
SHORTEST_ANSWER = 256
SMALLEST_WINDOW = 4
SMALLEST_VISION_WINDOW = 2048


@dataclass(frozen=True, slots=True)
class Budget:
    """How a window divides into prompt and reply."""

    window: int
    reserve: int
    reply_limit: int | None = None
    # The reply is known to need the whole reserve.
    is_firm: bool = False

    @property
    def prompt(self) -> int:
        return self.window - self.reserve

    @property
    def ceiling(self) -> int:
        """The most that a prompt may take when nothing more can be cut from it."""
        return self.window - min(SHORTEST_ANSWER, self.reserve)


def choose_window(model: Model, options: Json, settings: Settings, server_default: int | None) -> Window:
    choices: list[tuple[int | None, Source]] = [
        (None if model.slot else _positive(options.get("num_ctx")), "request"),
        (settings.for_model(model.name).context_length, "model setting"),
        (model.num_ctx, "Modelfile"),
        (settings.context_length, "context-length"),
        (server_default, "server default"),
        (ASSUMED_WINDOW if model.features.reports_window else OLD_DEFAULT_WINDOW, "assumed"),
    ]
    tokens, source = next((tokens, source) for tokens, source in choices if tokens)
    if model.slot and tokens >= model.slot:
        return Window(model.slot, "slot")
    smallest = SMALLEST_VISION_WINDOW if "vision" in model.capabilities else SMALLEST_WINDOW
    tokens = max(tokens, smallest)
    return Window(min(tokens, model.trained or tokens), source)


def budget_for(window: Window, model: Model, options: Json, policy: Policy) -> Budget:
    if policy.reserve:
        usual = min(policy.reserve, largest_reserve(window))
    else:
        usual = min(DEFAULT_RESERVE, int(window.tokens * DEFAULT_RESERVE_SHARE))
    limit = _positive(options.get("num_predict", model.num_predict))
    return Budget(window.tokens, min(usual, limit or usual), limit)


def largest_reserve(window: Window) -> int:
    return int(window.tokens * LARGEST_RESERVE_SHARE)


def _positive(number: float | None) -> int | None:
    return int(number) if number and number >= 1 else None
