"""Whether the cache is recent enough to decide on."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from extender.kube.watch import Watch


class Freshness:
    def __init__(self, watches: Sequence[Watch[Any]], max_age_seconds: float) -> None:
        self._watches = watches
        self._max_age_seconds = max_age_seconds

    def loaded(self) -> bool:
        return all(watch.loaded for watch in self._watches)

    def problem(self) -> str | None:
        """Why the cache cannot be trusted, or None."""
        for watch in self._watches:
            if watch.loaded and watch.age_seconds <= self._max_age_seconds:
                continue
            state = "has lost track of" if watch.loaded else "is still loading"
            cause = f" ({watch.error})" if watch.error else ""
            return f"xpu-extender {state} the cluster's {watch.resource}{cause}"
        return None

    async def catch_up(self, touch_a_pod: Callable[[], Awaitable[None]]) -> None:
        """Return once the cache holds everything stored before this call."""
        waits = [
            asyncio.create_task(watch.catch_up(touch_a_pod if watch.resource == "pods" else None))
            for watch in self._watches
        ]
        try:
            await asyncio.gather(*waits)
        finally:
            for wait in waits:
                wait.cancel()
