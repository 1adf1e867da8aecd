"""Has the server count an image. No route does that, so it is sent one prompt with the image and one without."""

from contextlib import aclosing
from dataclasses import replace

from cachetools import LRUCache

from versus_proxy.chat import Chat, Message, ProxyError
from versus_proxy.chat.events import Finished
from versus_proxy.upstream.failures import PromptTooLongError
from versus_proxy.upstream.protocol import Generation, Upstream
from versus_proxy.upstream.side_requests import runner_fields

KEPT_COUNTS = 4096
# One token in every vocabulary.
FILLER = " a"


class ImagePrices:
    """Remembers the server's counts of those prompts."""

    def __init__(self) -> None:
        self._counts: LRUCache[tuple[str, int, str], int] = LRUCache(KEPT_COUNTS)

    async def of(self, upstream: Upstream, like: Generation, key: str, image: str) -> int | None:
        """Count `image`, which `key` names, with the model loaded as for `like`. None if the server gives no count."""
        without = await self._count(upstream, like, "", [])
        with_image = await self._count(upstream, like, key, [image]) if without else None
        return with_image - without if with_image and without and with_image > without else None

    async def _count(self, upstream: Upstream, like: Generation, key: str, images: list[str]) -> int | None:
        place = (like.model.counting_key(), like.window.tokens, key)
        if place not in self._counts and (tokens := await _prompt_tokens(upstream, _sample(like, images))):
            self._counts[place] = tokens
        return self._counts.get(place)


def _sample(like: Generation, images: list[str]) -> Generation:
    """llama.cpp names the size of a prompt that is too long, before it runs the model or touches its cache."""
    model = like.model
    names_the_size = model.features.llama_server and not model.mlx
    words = (model.slot or like.window.tokens) + 1 if names_the_size else 1
    message: Message = {"role": "user", "content": FILLER * words, "images": images}
    chat = Chat(runner_fields(like.chat) | {"messages": [message]})
    return replace(like, chat=chat.with_options(num_predict=1))


async def _prompt_tokens(upstream: Upstream, sample: Generation) -> int | None:
    try:
        async with aclosing(upstream.generate(sample)) as reply:
            ends = [event async for events in reply for event in events if isinstance(event, Finished)]
    except PromptTooLongError as error:
        return error.tokens
    except ProxyError:
        # If something is really wrong, the chat itself will say so.
        return None
    return ends[0].prompt_tokens if ends else None
