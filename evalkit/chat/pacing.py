"""Make many calls as fast as the other side allows, finding its capacity on the way."""

import asyncio
import contextlib
import heapq
import math
import random
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any
from weakref import WeakSet

from evalkit.chat.loop import finish
from evalkit.dataset.strict import characters
from evalkit.display.wording import Finding, advised, counted, sentences
from evalkit.errors import ServiceError

FIRST_CALLS = 8  # all that a wrong key or model can cost
FIRST_STEP, PROBING_STEP, SMALLEST_STEP = 7, 1 / 4, 1 / 256  # calls added for each reply, before and after refusals
LONG_QUEUE = 60  # seconds for a reply, beyond which fewer calls are made
REFUSALS_OF_ONE = 3  # after these, an item lets the others go first
QUOTA_WINDOW = 62  # seconds after which a quota has surely been renewed
SHORT_WAIT = 2  # seconds; a server that asks for more has run out of quota
LOSSES_IN_A_ROW = 12  # after these the other side counts as broken
BACKOFF = 0.25  # seconds before the first retry; it doubles
TURNS_BETWEEN_STARTS = 3  # of the event loop
PATIENCE = 180  # seconds of nothing but refusals
FLEX_PATIENCE = 900  # the half-price tier is slow by design, and at times has no capacity


class Stop(threading.Event):
    """A `stop` for work on another thread, which a second interrupt cannot reach."""

    abandons = False

    def abandon(self) -> None:
        """Give up the calls in flight too."""
        self.abandons = True
        self.set()


class Failure(Exception):
    """This item cannot be done, through its own fault. The others go on."""

    attempts = 1


class Rejected(Failure):
    """The request was turned down, and others may be for the same cause."""


class Malformed(Rejected):
    attempts = 4


class Unfinished(Failure):
    """The reply broke off. It is paid for, and asking again would buy the same."""


class Overrun(Failure):
    """The calls in flight do not fit the server together. One that does not fit alone is lost."""


class Transient(Failure):
    attempts = 7

    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait


class TimedOut(Transient):
    attempts = 2  # each is slow, and may be billed


class Busy(Transient):
    """Over capacity or quota. It costs the item no attempt."""


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks for, in any of the three forms in use."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if 0 < (seconds := float(headers[name]) * unit) < math.inf:
                return seconds
    with contextlib.suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), BACKOFF)
    return None


@dataclass
class Limit:
    """How many calls to have in flight: it grows with each reply, and shrinks with each refusal."""

    most: int
    target: float = FIRST_CALLS
    step: float = FIRST_STEP  # growth for each reply
    capacity: int = 0  # where the last refusals left the target; 0 until there has been one
    refused: bool = False  # since the last reply
    fastest: float = math.inf
    last_reply: float = -math.inf
    is_flex: bool = False  # its delays and refusals are the tier's, and say nothing of a queue or of a row's size

    def __int__(self) -> int:
        return min(int(self.target), self.most)

    def on_reply(self, seconds: float, left: int) -> None:
        self.fastest, self.last_reply = min(self.fastest, seconds), time.monotonic()
        if self.refused:
            # Being refused at the same level again confirms the capacity, so test it half as often.
            confirmed = int(self) == self.capacity
            self.step = max(self.step / 2, SMALLEST_STEP) if confirmed else PROBING_STEP
            self.capacity, self.refused = int(self), False
        if seconds > 1 + 3 * self.fastest and not self.is_flex:  # a server that queues never refuses: it slows down
            if seconds > LONG_QUEUE:
                self.target = max(self.target - 1, 1)
            return
        if self.capacity and left <= 3 * self.target:  # a refusal this near the end would delay the whole run
            return
        has_more_room = self.capacity > 0 and int(self) > self.capacity + 2
        self.target = min(self.target + (1 if has_more_room else self.step), self.most)

    def on_refusal(self, floor: int) -> None:
        self.target, self.refused = max(int(self) - 1, floor, 1), True


@dataclass
class Pacer:
    requests: Mapping[str, Any]  # what each item sends, by its key
    call: Callable[[str], Awaitable[None]]  # does the item of that key and saves it, or raises a Failure
    lose: Callable[[str, str], None]  # takes the key and the reason
    limit: Limit
    stop: threading.Event
    status: Callable[[str], None]
    proven: bool = False  # the model has worked in this run, so a streak of rejections may be just the hard items
    waits_for: Mapping[str, str | None] = field(default_factory=dict)  # by key, the item that must end first

    _followers: dict[str | None, list[str]] = field(default_factory=dict)  # the same, by the item that they wait for
    _unstarted: int = 0
    _fresh: deque[str] = field(default_factory=deque)
    _refused: list[tuple[float, str, int]] = field(default_factory=list)  # a heap of when, key and refusals
    _running: int = 0
    _tasks: WeakSet[asyncio.Task[None]] = field(default_factory=WeakSet)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _paused_until: float = 0
    _has_quota: bool = False
    _floor: int = 0
    _largest_served: int = 0
    _refused_since: float = math.inf
    _losses: list[str] = field(default_factory=list)
    _too_large: list[tuple[str, str]] = field(default_factory=list)  # keys, each with its reason
    _fatal: BaseException | None = None

    def run(self) -> None:
        """Do all the items. What ends the work early is raised here, in the caller's thread."""
        # Keys are hashes, so sorting shuffles them. A block of failing rows in a sorted file would look like an outage.
        for key in sorted(self.requests) if len(self.requests) > LOSSES_IN_A_ROW else self.requests:
            self._followers.setdefault(self.waits_for.get(key), []).append(key)
        self._fresh.extend(self._followers.pop(None, ()))
        self._unstarted = len(self.requests)
        finish(self._work(), self.stop)
        if self._fatal:
            raise self._fatal

    async def _work(self) -> None:
        async with asyncio.TaskGroup() as calls:
            while (self._fresh or self._refused or self._running) and not self._ending():
                if self._start_call(calls):
                    # Replies are read between starts. In a burst they would wait for us, and seem slower than they are.
                    for _ in range(TURNS_BETWEEN_STARTS):
                        await asyncio.sleep(0)
                    continue
                await self._next_change()
            if self._running:
                self.status(advised("abandon_calls", calls=counted(self._running, "call")))
            while self._running and not getattr(self.stop, "abandons", False):
                await self._next_change()
            for task in self._tasks:
                task.cancel()
        while self._too_large and not self._ending():  # had the quota simply run out, the work would have ended early
            self.lose(*self._too_large.pop())

    async def _next_change(self) -> None:
        self._changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.05):
                await self._changed.wait()

    def _size(self, key: str) -> int:
        return characters(self.requests[key])

    def _ending(self) -> bool:
        return self.stop.is_set() or self._fatal is not None

    def _start_call(self, calls: asyncio.TaskGroup) -> bool:
        """Start the next call, if there is one and there is room for it."""
        now = time.monotonic()
        if len(self._losses) >= LOSSES_IN_A_ROW and self._fresh:
            if not self._running:  # failures come sooner than replies, so those in flight are heard first
                self._fatal = ServiceError(
                    f"Stopped after {len(self._losses)} failures in a row. The last: {self._losses[-1]}"
                )
            return False
        if self._running >= int(self.limit) or now < self._paused_until:
            return False
        is_due = self._refused and self._refused[0][0] <= now
        # An item that is refused again and again may never fit, so it must not keep the others waiting.
        if is_due and not (self._fresh and self._refused[0][2] >= REFUSALS_OF_ONE):
            _, key, refusals = heapq.heappop(self._refused)
        elif self._fresh:
            key, refusals = self._fresh.popleft(), 0
            self._unstarted -= 1
        else:
            return False
        self._running += 1
        self._tasks.add(calls.create_task(self._guarded(key, refusals)))
        return True

    async def _guarded(self, key: str, refusals: int) -> None:
        try:
            await self._attempts(key, refusals)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._fatal = self._fatal or error
        finally:
            self._running -= 1
            self._changed.set()

    async def _attempts(self, key: str, refusals: int) -> None:
        attempt = 0
        while not self._ending():
            started, attempt, at_once = time.monotonic(), attempt + 1, int(self.limit)
            try:
                await self.call(key)
            except Busy as refusal:
                return self._put_back(key, refusals, refusal)
            except Failure as failure:
                if isinstance(failure, Overrun) and at_once > 1:
                    self.limit.most = min(self.limit.most, at_once // 2)
                    return heapq.heappush(self._refused, (started, key, refusals))
                if attempt >= failure.attempts:
                    if isinstance(failure, Transient) or (isinstance(failure, Rejected) and not self.proven):
                        self._losses.append(str(failure))
                    tried = Finding("tried", attempts=attempt) if attempt > 1 else ""
                    self._fresh.extend(self._followers.pop(key, ()))
                    return self.lose(key, sentences(failure.args[0], tried))
                # It keeps its place while it waits, so an outage does not burn through the other items.
                wait = min(failure.wait or _backoff(attempt - 1), PATIENCE) if isinstance(failure, Transient) else 0
                due = time.monotonic() + wait
                while (left := max(due, self._paused_until) - time.monotonic()) > 0 and not self._ending():
                    await asyncio.sleep(min(left, 0.1))
            else:
                self.limit.on_reply(time.monotonic() - started, self._unstarted)
                self._fresh.extendleft(self._followers.pop(key, ()))  # at once, while the provider has its prompt
                self._losses, self._refused_since = [], math.inf
                self._largest_served = max(self._largest_served, self._size(key))
                if 0 < self._paused_until < started:
                    self._paused_until = 0
                    self.status("")
                return

    def _put_back(self, key: str, refusals: int, refusal: Busy) -> None:
        now, wait = time.monotonic(), refusal.wait or _backoff(refusals)
        self._refused_since = min(self._refused_since, now)
        patience = FLEX_PATIENCE if self.limit.is_flex else PATIENCE
        hopeless = now + wait - self._refused_since > patience
        uses_up_quota = wait > SHORT_WAIT or self._running == 1
        outlasts_quota = now - self._refused_since > QUOTA_WINDOW and not self.limit.is_flex
        stands_out = outlasts_quota and self._size(key) > 2 * self._largest_served > 0
        if stands_out or (hopeless and self._may_be_too_large(key)):
            if not stands_out:  # the smaller items get their own time to be served
                self._refused_since = math.inf
            self._fresh.extend(self._followers.pop(key, ()))
            self._fresh = deque(sorted(self._fresh, key=self._size))  # if the quota is gone, the smallest will show it
            return self._too_large.append((key, f"The row seems too large for the quota. {refusal}"))
        if hopeless:
            raise ServiceError(
                f"{refusal} That would mean over {patience} s without a reply (it asks to wait {wait:,.0f} s)."
            )
        heapq.heappush(self._refused, (now + wait, key, refusals + 1))
        # While other calls are being served, a short wait concerns this call alone. Otherwise a quota is used up.
        if self._has_quota or uses_up_quota:
            if now > self._paused_until:  # a quota refuses all calls at once, which must not shrink the limit to 1
                self._floor = int(self.limit) // 2
            self._paused_until, self._has_quota = max(self._paused_until, now + wait), True
            self.status(f"rate limited: waiting {wait:.0f} s")
        self.limit.on_refusal(self._floor)

    def _may_be_too_large(self, key: str) -> bool:
        """Whether the item's size, and not an empty quota, could be why it is refused."""
        if self._largest_served:
            return self._size(key) > self._largest_served
        others = [*self._fresh, *(waiting for _, waiting, _ in self._refused)]
        if not others:
            return self.proven or self._running > 1
        return self._size(key) > 1.2 * min(map(self._size, others))


def _backoff(failures: int) -> float:
    return BACKOFF * 2 ** min(failures, 6) * random.uniform(0.75, 1.25)
