"""The facts about a model and the server that runs it, read from `/api/show` and the server's version."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from versus_proxy.chat import Json, Message
from versus_proxy.settings.schema import RUNNER_OPTIONS

FIRST_TO_REPORT_WINDOW = (0, 10)
FIRST_WITH_TRUNCATE = (0, 12, 6)
FIRST_WITH_LLAMA_SERVER = (0, 30)
FIRST_TO_FORMAT_WITHOUT_THINKING = (0, 31, 2)
FIRST_TO_WRITE_LONE_THOUGHTS = (0, 32, 1)
FIRST_WITH_SEARCH = {"openai-responses": (0, 32, 10)}

LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max", "ultra")
# The fields and options of a native request that llama-server has nothing for.
OLLAMAS_OWN = frozenset(
    [*RUNNER_OPTIONS, "keep_alive", "shift", "runner", "width", "height", "steps", "tfs_z", "penalize_newline"]
) | {"numa", "low_vram", "f16_kv", "logits_all", "vocab_only", "use_mlock", "embedding_only"}


@dataclass(frozen=True, slots=True)
class Features:
    """What one version of Ollama can do."""

    reports_window: bool = True
    # False once the server has ignored a request to render a prompt.
    renders: bool = True
    llama_server: bool = True
    # `think: false` leaves `format` in force.
    formats_without_thinking: bool = True
    # Ollama's Gemma 4 renderer writes a thought that no call follows.
    writes_lone_thoughts: bool = True
    # The dialects whose route in Ollama can't search the web.
    no_search_in: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Model:
    """One model's facts."""

    name: str
    digest: str
    ollama_version: str = ""
    features: Features = Features()
    trained: int | None = None
    num_ctx: int | None = None
    num_predict: int | None = None
    stops: list[str] = field(default_factory=list)
    system: str = ""
    messages: list[Message] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)
    weights: str = ""
    remote: bool = False
    architecture: str = ""
    # It has recurrent layers, so its cache can only go back to a checkpoint.
    hybrid: bool = False
    mlx: bool = False
    # A second model drafts its tokens.
    drafts: bool = False
    # Go's or Jinja's, unless Ollama has a renderer built in for it.
    template: str = ""
    renderer: str = ""
    parser: str = ""
    # What `think` may be, where Ollama lists that.
    thinking_values: list[str | bool] = field(default_factory=list)
    # The runner that the request named.
    runner: str = ""
    # The window that the server was started with, if no request can change it.
    slot: int | None = None
    # Its server gets OpenAI's requests: it takes a client's own fields and `tool_choice`, and can't search the web.
    speaks_openai: bool = False
    # Its template was seen to write a system message in mid-conversation where it stands.
    takes_late_system: bool = False

    @property
    def guardable(self) -> bool:
        """True for a local chat model. Cloud, embedding and image models have no window to guard."""
        return not self.remote and self.can("completion")

    def counting_key(self, tokenizer: str | None = None) -> str:
        """Make the key under which the state folder holds what was learned of this model's counts."""
        return f"{self.digest} {self.ollama_version} {tokenizer}"

    def can(self, capability: str) -> bool:
        """True if the model has the capability, or if an old Ollama lists none at all."""
        return not self.capabilities or capability in self.capabilities


def numbers_in(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


@lru_cache
def features_of(version: str) -> Features:
    numbers = numbers_in(version)
    if not any(numbers):
        # A build from source calls itself 0.0.0, and is most likely recent.
        return Features()
    return Features(
        reports_window=numbers >= FIRST_TO_REPORT_WINDOW,
        llama_server=numbers >= FIRST_WITH_LLAMA_SERVER,
        formats_without_thinking=numbers >= FIRST_TO_FORMAT_WITHOUT_THINKING,
        writes_lone_thoughts=numbers >= FIRST_TO_WRITE_LONE_THOUGHTS,
        no_search_in=frozenset(dialect for dialect, first in FIRST_WITH_SEARCH.items() if numbers < first),
    )


def clips_long_prompts(version: str) -> bool:
    """True for an Ollama that ignores `truncate: false`."""
    numbers = numbers_in(version)
    return any(numbers) and numbers < FIRST_WITH_TRUNCATE


def model_from_show(name: str, digest: str, ollama_version: str, show: Json) -> Model:
    info = show.get("model_info") or {}
    architecture = str(info.get("general.architecture", ""))
    return Model(
        name=name,
        digest=digest,
        ollama_version=ollama_version,
        features=features_of(ollama_version),
        trained=info.get(f"{architecture}.context_length") or None,
        num_ctx=_parameter(show, "num_ctx"),
        num_predict=_parameter(show, "num_predict"),
        stops=_stops(show),
        system=show.get("system", ""),
        messages=show.get("messages") or [],
        capabilities=show.get("capabilities") or [],
        # An MLX model's Modelfile has its own name there.
        weights=digest if is_mlx(show) else _instruction(show, "FROM") or digest,
        remote=bool(show.get("remote_host")),
        architecture=architecture,
        hybrid=is_hybrid(info),
        mlx=is_mlx(show),
        drafts=bool(_instruction(show, "DRAFT") or _parameter(show, "draft_num_predict")),
        template=show.get("template", ""),
        renderer=_instruction(show, "RENDERER"),
        parser=_instruction(show, "PARSER"),
        thinking_values=_thinking_values(show),
        # Ollama has none of these; they are ours, for other servers.
        slot=show.get("slot_length"),
        speaks_openai=bool(show.get("speaks_openai")),
        takes_late_system=bool(show.get("takes_late_system")),
    )


def is_mlx(entry: Json) -> bool:
    """True if MLX runs the model that show, tags or ps describes."""
    return bool((entry.get("details") or {}).get("format") == "safetensors")


def is_hybrid(info: Json) -> bool:
    """True for a model with recurrent layers, whose cache can't shift."""
    name = info.get("general.architecture")
    return any(key.startswith((f"{name}.ssm.", f"{name}.shortconv.")) for key in info)


def _thinking_values(show: Json) -> list[str | bool]:
    match show.get("thinking"):
        case {"values": list(values)}:
            return [value for value in values if isinstance(value, str | bool)]
    return []


def show_request(name: str, runner: str) -> Json:
    return {"model": name, "runner": runner} if runner else {"model": name}


def _instruction(show: Json, name: str) -> str:
    match = re.search(rf"^{name} (.+)$", show.get("modelfile", ""), re.MULTILINE)
    return match[1] if match else ""


def _parameter(show: Json, name: str) -> int | None:
    # Go prints large values as floats: 1.048576e+06.
    match = re.search(rf"^{name}\s+(\d[\d.e+]*)\s*$", show.get("parameters", ""), re.MULTILINE)
    if not match:
        return None
    return int(float(match[1])) or None


def _stops(show: Json) -> list[str]:
    stops = []
    for quoted in re.findall(r'^stop\s+(".*")\s*$', show.get("parameters", ""), re.MULTILINE):
        # Go quotes as JSON does, but for a few control characters.
        with suppress(ValueError):
            stops.append(json.loads(quoted))
    return stops


def uses_jinja(model: Model) -> bool:
    """True if llama-server renders the model's own template, and parses its replies."""
    return not model.renderer and "{%" in model.template


def is_harmony(model: Model) -> bool:
    """True for gpt-oss's format, in which each thought, call and answer is a message in a channel."""
    return "<|channel|>" in model.template and ".Thinking" in model.template
