"""Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from versus_proxy.exchange import Exchange


class Metrics:
    """Counts finished chats for Prometheus."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        labels = ("model", "dialect", "action", "ending")
        self._requests = Counter("versus_requests", "Chats", labels, registry=registry)
        self._cuts = Counter("versus_cuts", "Messages that trims touched", ("model", "kind"), registry=registry)
        self._tokens = Counter("versus_tokens", "Tokens by Ollama's count", ("model", "part"), registry=registry)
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
        self._tokens.labels(model, "prompt").inc(max(0, exchange.prompt_tokens or 0))
        self._tokens.labels(model, "reply").inc(max(0, exchange.reply_tokens or 0))
        if model and (decision := exchange.decision):
            self._prompt.labels(model).set(exchange.tokens or 0)
            self._window.labels(model).set(decision.window.tokens)
            for kind, count in exchange.cut_counts.items() if decision.action == "trim" else ():
                self._cuts.labels(model, kind).inc(count)

    def text(self) -> bytes:
        return generate_latest(self._registry)
