"""What a client is set up for, and the form that a set-up takes."""

import json
from dataclasses import dataclass, field
from urllib.parse import quote

from versus_proxy.guard.budget import Budget

LONGEST_REPLY = 32000
# In a smaller window, a client's own prompt takes too much of it.
LEAN_BELOW = 64000


def profile_url(proxy_url: str, profile: str | None) -> str:
    return f"{proxy_url}/p/{quote(profile, '')}" if profile else proxy_url


def reply_limit(budget: Budget) -> int:
    """Choose the output limit of a client that also compacts that far from the window's end."""
    return max(budget.reserve, min(budget.window // 4, LONGEST_REPLY))


def calls_for_lean(budget: Budget) -> bool:
    return budget.window < LEAN_BELOW


def as_json(value: object) -> str:
    """Write JSON. A string written so is also valid in TOML and YAML."""
    return json.dumps(value, indent=2, ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class Target:
    """One model, as the proxy serves it under one profile."""

    proxy_url: str
    model: str
    # The real window.
    budget: Budget
    profile: str | None = None
    client_window: int | None = None
    on_overflow: str = "trim"
    steady_vscode: bool = False
    capabilities: tuple[str, ...] = ()
    # What the client must send, if the proxy has an `api_key`.
    api_key: str | None = field(default=None, repr=False)
    # Whether the client is to leave out its rarely used tools. None leaves that to the window.
    lean: bool | None = None

    @property
    def url(self) -> str:
        return profile_url(self.proxy_url, self.profile)

    @property
    def key(self) -> str:
        """The API key to configure. Clients insist on one, even when the proxy has none."""
        return self.api_key or "ollama"

    @property
    def inputs(self) -> list[str]:
        return ["text", "image"] if "vision" in self.capabilities else ["text"]

    @property
    def told_window(self) -> int:
        return self.client_window or self.budget.window

    @property
    def told_budget(self) -> Budget:
        return Budget(self.told_window, self.budget.reserve)

    @property
    def is_managed(self) -> bool:
        return self.told_window > self.budget.window

    @property
    def is_lean(self) -> bool:
        return calls_for_lean(self.budget) if self.lean is None else self.lean

    @property
    def reply_limit(self) -> int:
        return reply_limit(self.budget)


@dataclass(frozen=True, slots=True)
class Setup:
    # Text by the place where it goes.
    files: dict[str, str]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The first file in a form that works without the others, where there is one.
    alone: str | None = None
    # The client's side requests that it turns off.
    turned_off: str = ""
    # The ways that it closes by which a prompt could leave this machine.
    closed: str = ""
    # The client's own tools and instructions that a lean set-up keeps out of its prompt.
    left_out: str = ""

    @property
    def notes_on_changes(self) -> list[str]:
        why = "each makes the model read a prompt of its own, and may push yours out of the cache"
        notes = [f"Turned off: {self.turned_off}, since {why}."] if self.turned_off else []
        if self.left_out:
            notes.append(f"Left out, to make room in the window: {self.left_out}. To have them back, add --full.")
        return notes + ([f"Closed, so that your prompts stay here: {self.closed}."] if self.closed else [])
