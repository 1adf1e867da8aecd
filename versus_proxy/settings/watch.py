"""Follows the settings file while the proxy runs."""

import asyncio
from collections.abc import Callable

from structlog.typing import FilteringBoundLogger

from versus_proxy.settings.schema import Settings
from versus_proxy.settings.sources import Given, SettingsError, Sources
from versus_proxy.settings.values import is_loopback

LOOK_EVERY_SECONDS = 0.25
NEED_RESTART = ("upstream", "host", "port", "log_format", "state_dir")

# Puts new settings to use, or raises ProxyError if they can't be.
Apply = Callable[[Settings], None]


class SettingsWatch:
    """Loads the settings, and again after each edit of their file."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._content = sources.read()
        self._from_file = sources.from_file(self._content)
        self.settings = sources.combined(self._from_file)

    async def follow(self, apply: Apply, log: FilteringBoundLogger) -> None:
        """Apply each edit of the file, until the task is cancelled."""
        path = self._sources.path
        # A pipe can be read only once.
        if path is None or (path.exists() and not path.is_file()):
            return
        log = log.bind(file=str(path))
        seen: bytes | str | None = self._content
        handled = seen
        while True:
            await asyncio.sleep(LOOK_EVERY_SECONDS)
            before = seen
            seen = await asyncio.to_thread(self._look)
            # While an editor saves, the file may be gone, empty or half written, and so have no key and no masks.
            if seen != before or seen == handled:
                continue
            handled = seen
            try:
                if not isinstance(seen, bytes):
                    raise SettingsError(seen or "it was deleted")
                self._take(seen, apply, log)
            # Whatever is wrong with this edit, the next one must still be seen.
            except Exception as error:
                log.error("the settings file can't be used, so the old settings stay", error=str(error))

    def _look(self) -> bytes | str | None:
        """Return the file's content, or the reason that it can't be read."""
        try:
            return self._sources.read()
        except SettingsError as error:
            return str(error)

    def _take(self, content: bytes, apply: Apply, log: FilteringBoundLogger) -> None:
        from_file = self._sources.from_file(content)
        edited = self._sources.combined(from_file)
        waiting = _waiting_for_restart(self.settings, edited)
        settings = edited.model_copy(update={key: getattr(self.settings, key) for key in waiting})
        apply(settings)

        # Only keys are logged, since a value may be a secret.
        log.info("settings reloaded", changed=",".join(_changed(self.settings, settings)) or "nothing")
        if waiting:
            log.warning("these settings take effect at the next start", keys=",".join(waiting))
        if settings.record and settings.record != self.settings.record:
            log.info("recording", record=str(settings.record.absolute()), masks=len(settings.record_masks))
        if overridden := self._overridden(from_file):
            log.warning("a flag or a variable beats the edit", given=",".join(overridden))
        self.settings = settings
        self._from_file = from_file

    def _overridden(self, after: dict[str, Given]) -> list[str]:
        before = self._from_file
        return [given.place for key, given in self._sources.overrides().items() if before.get(key) != after.get(key)]


def _changed(before: Settings, after: Settings) -> list[str]:
    return [key for key in Settings.model_fields if getattr(before, key) != getattr(after, key)]


def _waiting_for_restart(running: Settings, edited: Settings) -> list[str]:
    waiting = [key for key in _changed(running, edited) if key in NEED_RESTART]
    # The edit means to close the port to the network, and until then the key must guard it.
    if "host" in waiting and not is_loopback(running.host) and running.api_key and not edited.api_key:
        waiting.append("api_key")
    return waiting
