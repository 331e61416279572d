"""One event loop on a thread of its own, so that plain calls work inside Jupyter's loop and from any thread."""

import asyncio
import concurrent.futures
import functools
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
_starting = threading.Lock()  # or threads that arrive together would each start a loop


def finish(work: Coroutine[Any, Any, T], stop: threading.Event | None = None) -> T:
    """Wait for a coroutine. An interrupt cancels it or, if it watches `stop`, first lets it end by itself."""
    with _starting:
        loop = _loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        _wait(future)
    except BaseException:
        if stop:
            stop.set()
            _wait(future)  # a second interrupt ends this wait too
        raise
    finally:
        future.cancel()
    return future.result()


def _wait(future: concurrent.futures.Future[Any]) -> None:
    while not future.done():
        concurrent.futures.wait([future], timeout=0.1)  # an endless wait cannot be interrupted on Windows


@functools.cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a fork keeps the loop but not its thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="evalkit", daemon=True).start()
    return loop
