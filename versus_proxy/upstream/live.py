"""What the proxy and its commands need of a real server, beyond what the guard does."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from versus_proxy.chat import Chat, Json
from versus_proxy.upstream.catalog import Catalog
from versus_proxy.upstream.client import Client, Tap
from versus_proxy.upstream.counters import Counters
from versus_proxy.upstream.image_prices import ImagePrices
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Generation, Upstream

# Is told of each generation as it is sent, and returns a tap for its reply. Both are in Ollama's form.
Listener = Callable[[Chat], Tap]


@dataclass(frozen=True)
class LiveUpstream(Upstream):
    """A real server. The copies that are made for single requests share all that it remembers."""

    # The server can create models, and load them with any window.
    manages_models: ClassVar[bool] = False
    # Chats on these go to the server as they came.
    relayed_routes: ClassVar[tuple[str, ...]] = ()
    # The model of a request that names none, if the server takes such requests.
    unnamed_model: ClassVar[str] = ""

    client: Client
    catalog: Catalog
    counters: Counters
    listener: Listener | None = field(default=None, kw_only=True)
    image_prices: ImagePrices = field(default_factory=ImagePrices, kw_only=True)

    def on_behalf(self, headers: Mapping[str, str], listener: Listener | None = None) -> Self:
        return replace(self, client=self.client.on_behalf(headers), listener=listener)

    async def image_tokens(self, like: Generation, key: str, image: str) -> int | None:
        # Its generations are not the turn's, so they aren't recorded.
        return await self.image_prices.of(replace(self, listener=None), like, key, image)

    @abstractmethod
    async def load_or_unload(self, model: Model, chat: Chat) -> Json:
        """Answers a chat that has no messages."""
