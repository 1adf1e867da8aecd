"""Work that waits until the reply has gone."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

# A thread that started at once would contend with the end of the reply.
SETTLE_SECONDS = 0.02
# Each waiting job holds its request in memory. Tokens are no measure of that, since an image has few.
MOST_JOBS = 256
MOST_BYTES = 32 * 2**20
PATIENCE_SECONDS = 2

Job = Callable[[], Awaitable[None]]


class Backlog:
    """Runs jobs one at a time and in order, and turns them away when too much is waiting."""

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        self._waiting: deque[tuple[Job, int]] = deque()
        self._worker: asyncio.Task[None] | None = None

    def add(self, job: Job, held_bytes: int) -> None:
        waiting_bytes = sum(size for _, size in self._waiting)
        if len(self._waiting) >= MOST_JOBS or waiting_bytes >= MOST_BYTES:
            return
        self._waiting.append((job, held_bytes))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())

    async def caught_up(self) -> None:
        """Gives up after a moment."""
        if self._worker:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self._worker), PATIENCE_SECONDS)

    async def _work(self) -> None:
        await asyncio.sleep(SETTLE_SECONDS)
        while self._waiting:
            job, _ = self._waiting.popleft()
            try:
                await job()
            except Exception as error:
                self._on_failure(error)
