"""Runs slow work as a job in a thread, because every stream waits for whatever runs on mitmproxy's one event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any


class Job:
    """A function that runs in a thread of its own, so a short one never queues behind a long one."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.future: Future[Any] = Future()
        self.future.set_running_or_notify_cancel()
        Thread(target=self._run, args=(work,), name="dsml-lift", daemon=True).start()

    async def wait(self) -> None:
        """Until it has ended, well or not."""
        await asyncio.gather(asyncio.wrap_future(self.future), return_exceptions=True)

    def _run(self, work: Callable[[], Any]) -> None:
        try:
            self.future.set_result(work())
        except Exception as fault:
            self.future.set_exception(fault)
