"""What the guard needs to know about a model, read from `/api/show`."""

import re
from dataclasses import dataclass, field
from typing import Self

from versus_proxy.chat import Json

FIRST_TO_REPORT_WINDOW = (0, 10)
FIRST_WITH_RENDER = (0, 11, 5)
FIRST_WITH_TRUNCATE = (0, 12, 6)


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    digest: str
    ollama_version: str = ""
    trained: int | None = None
    num_ctx: int | None = None
    num_predict: int | None = None
    system: str = ""
    messages: list[Json] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)
    weights: str = ""
    remote: bool = False

    @classmethod
    def from_show(cls, name: str, digest: str, ollama_version: str, show: Json) -> Self:
        info = show.get("model_info") or {}
        weights = re.search(r"^FROM (.+)$", show.get("modelfile", ""), re.MULTILINE)
        return cls(
            name=name,
            digest=digest,
            ollama_version=ollama_version,
            trained=info.get(f"{info.get('general.architecture')}.context_length") or None,
            num_ctx=_parameter(show, "num_ctx"),
            num_predict=_parameter(show, "num_predict"),
            system=show.get("system", ""),
            messages=show.get("messages") or [],
            capabilities=show.get("capabilities") or [],
            weights=weights[1] if weights else digest,
            remote=bool(show.get("remote_host")),
        )

    @property
    def version(self) -> tuple[int, ...]:
        numbers = tuple(int(number) for number in re.findall(r"\d+", self.ollama_version)[:3])
        # A build from source calls itself 0.0.0, and is most likely recent.
        return numbers if any(numbers) else (999,)

    @property
    def reports_window(self) -> bool:
        return self.version >= FIRST_TO_REPORT_WINDOW

    @property
    def renders(self) -> bool:
        return self.version >= FIRST_WITH_RENDER

    @property
    def refuses_overflow(self) -> bool:
        return self.version >= FIRST_WITH_TRUNCATE

    @property
    def guardable(self) -> bool:
        """Cloud, embedding and image models have no local text window to guard."""
        return not self.remote and (not self.capabilities or "completion" in self.capabilities)


def _parameter(show: Json, name: str) -> int | None:
    # Go prints large values as floats: 1.048576e+06.
    match = re.search(rf"^{name}\s+(\d[\d.e+]*)\s*$", show.get("parameters", ""), re.MULTILINE)
    return int(float(match[1])) or None if match else None
