"""A chat completions server on loopback whose right scores are known, with limits and faults to order.

with FakeJudge() as server:
    ek.evaluate(rows, ["relevance"], backend=ek.Local(judge=ek.ChatJudge("judge", server.url)))

A response that holds `grade=2` gets 2, and any other the top of the scale.
"""

import asyncio
import contextlib
import json
import math
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Request:
    body: dict
    headers: dict
    path: str
    at: float
    attempt: int  # 1 the first time that these messages arrive
    status: int = 0

    @property
    def text(self):
        return text_of((self.body.get("messages") or self.body["input"])[-1])


def text_of(message):
    content = message["content"]
    return "".join(part["text"] for part in content) if isinstance(content, list) else content


def completion(content, finish_reason="stop", **more):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **more}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    reply = {"id": "c", "object": "chat.completion", "created": 0, "model": "judge", "choices": [choice]}
    return web.json_response(reply | {"usage": usage})


def failure(status, message="It failed", code=None, headers=None):
    return web.json_response({"error": {"message": message, "code": code}}, status=status, headers=headers)


def graded(request):
    top = re.search(r"from -?\d+ to (\d+)>", request.text)
    if not top:
        return completion(f"Answer to: {request.text}")
    asked = re.search(r"grade=(\d+)", request.text)
    return completion(json.dumps({"reason": "As marked.", "score": int((asked or top)[1])}))


class FakeJudge:
    """`reply(request)` may return a response of its own, or None for the right one. `quota` is (calls, seconds)."""

    def __init__(
        self, reply=None, latency=0.0, capacity=math.inf, quota=None, key=None, retry_after=0.05, one_at_a_time=False
    ):
        self.reply, self.latency, self.capacity, self.quota = reply, latency, capacity, quota
        self.key, self.retry_after = key, retry_after
        self._turn = asyncio.Lock() if one_at_a_time else contextlib.nullcontext()  # the others queue
        self.model = "judge"  # the one that replies name
        self.requests, self.in_flight, self.peak = [], 0, 0
        self._attempts, self._window, self._used = Counter(), 0.0, 0

    @property
    def paid(self):
        return [request for request in self.requests if request.status == 200]

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._runner.setup(), self._loop).result()
        site = web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024)
        asyncio.run_coroutine_threadsafe(site.start(), self._loop).result()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _handle(self, http):
        body = await http.json()
        self._attempts[asked := json.dumps(body.get("messages") or body["input"])] += 1
        request = Request(body, dict(http.headers), http.path, time.monotonic(), self._attempts[asked])
        self.requests.append(request)
        response = self._refusal(request)
        if response is None:
            self.in_flight += 1
            self.peak = max(self.peak, self.in_flight)
            try:
                async with self._turn:
                    await asyncio.sleep(self.latency)
            finally:
                self.in_flight -= 1
            response = self.reply(request) if self.reply else None
        response = graded(request) if response is None else response
        if isinstance(response.body, bytes):
            response.body = response.body.replace(b'"model": "judge"', f'"model": "{self.model}"'.encode())
        request.status = response.status
        return response

    def _refusal(self, request):
        given = request.headers.get("Authorization", "")
        if self.key and given != f"Bearer {self.key}":
            return failure(401, f"Incorrect API key provided: {given.removeprefix('Bearer ')}")
        if self.in_flight >= self.capacity:
            return failure(429, "Too many at once", headers={"Retry-After": str(self.retry_after)})
        if self.quota:
            calls, seconds = self.quota
            if request.at >= self._window:
                self._window, self._used = request.at + seconds, 0
            if self._used >= calls:
                return failure(
                    429, "Quota used up", headers={"Retry-After": f"{self._window - request.at + 0.001:.3f}"}
                )
            self._used += 1
        return None
