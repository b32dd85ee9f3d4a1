"""Awaiting the engine's operations. One thread passes its wake-ups to the event loops, and its
warnings to the logger `efa`."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import logging
import os
import threading
from collections.abc import Callable
from typing import TypeVar

from efa import _native
from efa._errors import Timeout

T = TypeVar("T")
STOP = 0


class Dispatcher:
    def __init__(self) -> None:
        self.wakeups = _native.Wakeups()
        self.tokens = itertools.count(STOP + 1)
        self.waiting: dict[int, Callable[[], object]] = {}
        self.thread = threading.Thread(target=self.run, name="efa", daemon=True)
        self.thread.start()

    def run(self) -> None:
        while (item := self.wakeups.next()) != STOP:
            # A filter of the log may raise, and so does a loop that has closed.
            with contextlib.suppress(Exception):
                if isinstance(item, str):
                    logging.getLogger("efa").warning("%s", item)
                elif item is not None and item in self.waiting:
                    self.waiting[item]()

    def stop(self) -> None:
        self.wakeups.put(STOP)
        self.thread.join()


dispatcher = functools.cache(Dispatcher)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=dispatcher.cache_clear)


async def wait(operation: _native.Operation[T], timeout: float | None = None) -> T:
    """The operation takes effect only in this task, so cancelling that loses nothing."""
    _native.Operation.check_timeout(timeout)
    ours, loop, woken = dispatcher(), asyncio.get_running_loop(), asyncio.Event()
    token = next(ours.tokens)
    ours.waiting[token] = functools.partial(loop.call_soon_threadsafe, woken.set)
    try:
        async with asyncio.timeout(timeout) as limit:
            while (result := operation.poll(ours.wakeups, token)) is None:
                await woken.wait()
                woken.clear()
            return result[0]
    except TimeoutError:
        if limit.expired():
            raise Timeout("nothing completed in time") from None
        raise
    finally:
        del ours.waiting[token]
        operation.abandon()
