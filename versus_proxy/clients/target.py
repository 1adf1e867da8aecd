"""What a client is set up for, and the form that a set-up takes."""

import json
from dataclasses import dataclass, field
from urllib.parse import quote

from versus_proxy.guard.budget import Budget

LONGEST_REPLY = 32000


def profile_url(proxy_url: str, profile: str | None) -> str:
    return f"{proxy_url}/p/{quote(profile, '')}" if profile else proxy_url


def reply_limit(budget: Budget) -> int:
    """Choose the output limit of a client that also compacts that far from the window's end."""
    return max(budget.reserve, min(budget.window // 4, LONGEST_REPLY))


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

    @property
    def notes_on_changes(self) -> list[str]:
        why = "each makes the model read a prompt of its own, and may push yours out of the cache"
        notes = [f"Turned off: {self.turned_off}, since {why}."] if self.turned_off else []
        return notes + ([f"Closed, so that your prompts stay here: {self.closed}."] if self.closed else [])
