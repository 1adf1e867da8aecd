"""What a probe found, kept by digest so that a re-pulled model counts as unprobed."""

from dataclasses import dataclass
from typing import Literal

from structlog.typing import FilteringBoundLogger

from versus_proxy.ollama.learned import Learned
from versus_proxy.settings import Settings


@dataclass(frozen=True, slots=True)
class Evidence:
    task: str
    result: Literal["right", "wrong", "repeated"]
    detail: str


@dataclass(frozen=True, slots=True)
class Verdict:
    model: str
    digest: str
    verdict: Literal["capable", "unreliable", "collapsed"]
    evidence: list[Evidence]


def verdict_store(settings: Settings, log: FilteringBoundLogger) -> Learned[Verdict]:
    return Learned(settings.state_dir / "verdicts", Verdict, log)
