"""Looks at Ollama and each of its models. Loads none unless asked."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.chat.events import joined
from versus_proxy.clients.vscode import older_extension, steady_advice
from versus_proxy.clients.windows import clients_by_fit
from versus_proxy.diagnose.findings import CountCheck, Finding, ModelReport, findings_of, reach_finding
from versus_proxy.guard.budget import Budget
from versus_proxy.guard.calibration import learned_about
from versus_proxy.guards import LiveGuard
from versus_proxy.state import StateFolder
from versus_proxy.tokens.counter import TokenizerError
from versus_proxy.tokens.vocabulary import MODELS_OWN, Vocabulary, from_name
from versus_proxy.upstream.model import Model, clips_long_prompts
from versus_proxy.upstream.model_store import stored_tokenizer
from versus_proxy.upstream.protocol import Generation

# Ollama's default cache is f16.
BYTES_PER_VALUE = 2
# Families that don't state their pattern: one layer in this many sees the whole context.
FULL_LAYER_EVERY = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gptoss": 2, "gpt-oss": 2, "cohere2": 4, "olmo3": 4}
PER_LAYER_KEYS = ("attention.head_count", "attention.head_count_kv", "attention.sliding_window_pattern")

SAMPLE = "def total(rows):\n    return sum(row['price'] for row in rows)  # 1,234.50 € 合計 🙂\n" * 8


@dataclass(frozen=True, slots=True)
class Architecture:
    info: Json

    @property
    def name(self) -> str:
        return str(self.info.get("general.architecture"))

    @property
    def needs_verbose(self) -> bool:
        """True if the figures for each layer are lists, which a plain show leaves out."""
        return any(self.info.get(f"{self.name}.{key}", 0) in (None, []) for key in PER_LAYER_KEYS)

    def kv_bytes(self, tokens: int) -> int | None:
        """Estimate the cache's size. Only layers with full attention grow with the context."""
        layers, heads = self._get("block_count"), self._get("attention.head_count")
        if not (layers and heads):
            return None
        usual = (self._get("embedding_length") or 0) // (max(heads) if isinstance(heads, list) else heads)
        width = (self._get("attention.key_length") or usual) + (self._get("attention.value_length") or usual)
        kv_heads = self._get("attention.head_count_kv") or heads
        if latent := self._get("attention.kv_lora_rank"):
            kv_heads, width = 1, latent + (self._get("rope.dimension_count") or 0)
        per_layer = kv_heads if isinstance(kv_heads, list) else [kv_heads] * layers
        own = per_layer[: layers - (self._get("attention.shared_kv_layers") or 0)]
        return int(sum(count for at, count in enumerate(own) if self._is_full(at)) * width * BYTES_PER_VALUE * tokens)

    def _is_full(self, layer: int) -> bool:
        pattern = self._get("attention.sliding_window_pattern")
        if isinstance(pattern, list) and pattern:
            return not pattern[layer % len(pattern)]
        every = self._get("full_attention_interval") or pattern or FULL_LAYER_EVERY.get(self.name, 1)
        return bool((layer + 1) % every == 0)

    def _get(self, key: str) -> Any:
        return self.info.get(f"{self.name}.{key}")


async def _own_tokenizer(model: Model, architecture: Architecture) -> str:
    stored = await asyncio.to_thread(stored_tokenizer, model) if model.mlx else None
    if stored:
        return MODELS_OWN
    return Vocabulary(architecture.info, model.features.llama_server).name()


@dataclass(slots=True)
class Report:
    upstream: str
    reachable: bool = True
    version: str | None = None
    # The address of the running proxy, if one answered.
    proxy: str | None = None
    findings: list[Finding] = field(default_factory=list)
    models: list[ModelReport] = field(default_factory=list)
    server: str = "Ollama"

    @property
    def has_problem(self) -> bool:
        return any(finding.level == "problem" for finding in self.grouped())

    def grouped(self) -> dict[Finding, list[str]]:
        """List each finding once, with its models, the gravest first."""
        found: dict[Finding, list[str]] = {finding: [] for finding in self.findings}
        for model in self.models:
            for finding in model.findings:
                found.setdefault(finding, []).append(model.model)
        return dict(sorted(found.items(), key=lambda item: ("problem", "warning", "note").index(item[0].level)))


@dataclass(frozen=True, slots=True)
class Doctor:
    """Examines one Ollama as the guard sees it."""

    guard: LiveGuard
    state: StateFolder
    # By model: what a running proxy advertises, which knows the flags that it was started with.
    served: Mapping[str, Budget] = field(default_factory=dict)
    # The cache's cost may take the whole vocabulary to find out.
    sizes_cache: bool = True

    async def examine(
        self, names: Sequence[str] = (), *, load: bool = False, progress: Callable[[str], object] = str
    ) -> Report:
        upstream = self.guard.upstream
        report = Report(upstream.client.address, server=upstream.client.title)
        try:
            tags = await upstream.catalog.tags(upstream.client)
            report.version = await upstream.catalog.version(upstream.client)
        except ProxyError as error:
            return Report(report.upstream, False, findings=[reach_finding(error, report.upstream)])
        if not tags:
            fix = "Get one with `ollama pull`." if upstream.manages_models else "Start it with one."
            report.findings.append(Finding("problem", f"{report.server} has no models.", fix))
        if clips_long_prompts(report.version):
            message = f"Ollama {report.version} clips long prompts whatever it is told, so a low count loses text."
            report.findings.append(Finding("warning", message, "Upgrade to 0.12.6 or later."))
        if not self.guard.settings.steady_vscode and (version := await asyncio.to_thread(older_extension)):
            message, _, fix = steady_advice(version).partition(". ")
            report.findings.append(Finding("warning", f"{message}.", fix))
        for name in names or dict.fromkeys(tag["name"] for tag in tags):
            progress(f"{'Loading' if load else 'Reading'} {name}")
            try:
                model = await (self.guard.model(name) if load else upstream.catalog.describe(upstream.client, name))
                if model.guardable:
                    report.models.append(await self._examine(model, load))
                elif names:
                    report.findings.append(Finding("note", f"{name} is not a local chat model.", "It passes through."))
            except ProxyError as error:
                fix = "Check the name with `ollama list`, or pull the model again."
                fix = fix if upstream.manages_models else "Check the name, and the server's log."
                report.findings.append(Finding("problem", f"{name}: {error.message}", fix))
        return report

    async def _examine(self, model: Model, load: bool) -> ModelReport:
        check = await self._check_count(model) if load else None
        architecture = await self._architecture(model)
        window = self.guard.expected_window(model)
        running = await self.guard.upstream.catalog.runner(self.guard.upstream.client, model)
        verdict = self.state.verdicts.read(model.digest)
        budget = self.served.get(model.name) or self.guard.expected_budget(model)
        named = self.guard.settings.for_model(model.name).tokenizer
        report = ModelReport(
            model=model.name,
            trained_length=model.trained,
            vscode_assumes=None if model.slot else model.num_ctx or model.trained,
            window=budget.window,
            window_source=window.source if budget.window == window.tokens else "running proxy",
            budget=budget.prompt,
            tokenizer=named or await _own_tokenizer(model, architecture),
            tools="tools" in model.capabilities,
            hybrid=model.hybrid,
            cpu_share=1 - running.get("size_vram", 0) / running["size"] if running and running.get("size") else None,
            kv_bytes_per_1k=architecture.kv_bytes(1024),
            verdict=verdict.verdict if verdict else None,
            count_check=check,
        )
        if report.tools and report.window_source != "assumed":
            report.clients = clients_by_fit(budget)
        report.findings = list(findings_of(report, model))
        if learned := learned_about(self.state.corrections, model, named):
            fix = f"None is needed. To forget it all, delete {self.guard.settings.state_dir / 'corrections'}."
            report.findings.append(Finding("note", " ".join(learned), fix))
        if named and load:
            try:
                await asyncio.to_thread(from_name, named)
            except TokenizerError as error:
                report.findings.append(Finding("problem", f"Its tokenizer can't be used: {error}", "Fix the setting."))
        return report

    async def _architecture(self, model: Model) -> Architecture:
        async def shown(**more: bool) -> Json:
            show = await self.guard.upstream.client.call("/api/show", {"model": model.name, **more})
            return show.get("model_info") or {}

        plain = Architecture(await shown())
        return Architecture(await shown(verbose=True)) if self.sizes_cache and plain.needs_verbose else plain

    async def _check_count(self, model: Model) -> CountCheck | None:
        """Compare our count of a sample with the server's. This also learns the server's default window."""
        chat = Chat({"model": model.name, "messages": [{"role": "user", "content": SAMPLE}], "stream": False})
        ours = await self.guard.count(chat)
        one_token = Generation(ours.chat.with_options(num_predict=1), ours.model, ours.window, ours.sizer.counter, True)
        end = joined([event async for events in self.guard.upstream.generate(one_token) for event in events]).finished
        counted = end.prompt_tokens if end else None
        if not counted:
            return None
        return CountCheck(ours.size.without_margin, counted, "estimate" if ours.size.label == "estimate" else "exact")
