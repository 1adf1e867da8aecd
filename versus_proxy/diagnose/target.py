"""The model and the numbers that a client should be set up for."""

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.diagnose.clients import Target
from versus_proxy.guard.model import Model
from versus_proxy.guard.window import Budget, divide
from versus_proxy.ollama.catalog import Catalog
from versus_proxy.ollama.client import Ollama
from versus_proxy.ollama.gauge import Gauge
from versus_proxy.settings import Policy, Settings


async def target_from_proxy(url: str, settings: Settings, name: str | None) -> Target | None:
    """None if no proxy runs there. One that does knows the flags that it was started with."""
    key = {"Authorization": f"Bearer {settings.api_key.get_secret_value()}"} if settings.api_key else {}
    async with Ollama.connect(url) as proxy:
        proxy = proxy.on_behalf(key)
        try:
            await proxy.call("/versus/health")
        except ProxyError:
            return None
        name = name or (await _newest_for_agents(proxy, Catalog())).name
        counted = await proxy.call("/versus/count", {"model": name, "messages": [{"role": "user", "content": "."}]})
    return Target(url, name, Budget(counted["window"], counted["reserve"]))


async def target_from_settings(ollama: Ollama, gauge: Gauge, policy: Policy, url: str, name: str | None) -> Target:
    model = await (gauge.local_model(ollama, name) if name else _newest_for_agents(ollama, gauge.catalog))
    window = gauge.windows.expected(model)
    if window.source == "assumed":
        window = await gauge.windows.settle(ollama, model, Chat({"model": model.name}), window)
    return Target(url, name or model.name, divide(window, model, {}, policy))


async def _newest_for_agents(ollama: Ollama, catalog: Catalog) -> Model:
    for tag in await catalog.tags(ollama):
        model = await catalog.describe_listed(ollama, tag)
        if model.guardable and "tools" in model.capabilities:
            return model
    raise ProxyError("Ollama has no local model that can call tools; pull one, or name one with --model")
