"""Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from versus_proxy.exchange import Exchange


class Metrics:
    """Counts finished chats for Prometheus."""

    def __init__(self) -> None:
        registry = CollectorRegistry()
        self._registry = registry
        labels = ("model", "dialect", "action", "ending")
        self._requests = Counter("versus_requests", "Chats", labels, registry=registry)
        self._cuts = Counter("versus_cuts", "Messages that trims touched", ("model", "kind"), registry=registry)
        self._tokens = Counter("versus_tokens", "Tokens by Ollama's count", ("model", "part"), registry=registry)
        self._repairs = Counter("versus_repairs", "Repairs", ("model", "kind"), registry=registry)
        self._abridged = Counter("versus_abridged_requests", "Chats with abridged tools", ("model",), registry=registry)
        self._prompt = Gauge("versus_prompt_tokens", "The latest prompt's size", ("model",), registry=registry)
        self._window = Gauge("versus_window_tokens", "The latest chat's window", ("model",), registry=registry)
        buckets = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600)
        self._seconds = Histogram(
            "versus_request_seconds", "Whole chats", ("model",), registry=registry, buckets=buckets
        )

    def add(self, exchange: Exchange) -> None:
        # Only names that Ollama knows become labels, so that a client can't add series without end.
        model = exchange.guarded_model.name if exchange.guarded_model else ""
        self._requests.labels(model, exchange.dialect, exchange.action or "none", exchange.ending).inc()
        self._seconds.labels(model).observe(exchange.seconds)
        prompts = [outcome.finished.prompt_tokens or 0 for outcome in exchange.outcomes if outcome.finished]
        self._tokens.labels(model, "prompt").inc(max(0, sum(prompts)))
        self._tokens.labels(model, "reply").inc(max(0, sum(outcome.reply_tokens for outcome in exchange.outcomes)))
        for kind, count in exchange.repair_counts.items():
            self._repairs.labels(model, kind).inc(count)
        if exchange.abridged:
            self._abridged.labels(model).inc()
        if exchange.action == "trim":
            for kind, count in exchange.cut_counts.items():
                self._cuts.labels(model, kind).inc(count)
        if model and exchange.decision:
            self._window.labels(model).set(exchange.decision.window.tokens)
            if exchange.count != "bound":
                self._prompt.labels(model).set(exchange.tokens or 0)

    def text(self) -> bytes:
        return generate_latest(self._registry)
