"""3 prompts by 2 models on 500 rows with two judges: evalkit beside a bare client that makes the same calls.

    python -m benchmarks.grid_speed

Each contender is a whole process. One mock answers and judges: it takes 0.5 s a call and admits 64 at once.
"""

import json
import sys
import zlib

from benchmarks.chat_speed import ROWS, measure
from tests.local.fake_judge import FakeJudge, Request, completion

BARE = """
import asyncio, itertools, json, sys
from urllib.parse import urlsplit

async def work(url, jobs, scores):
    reader, writer = await asyncio.open_connection(url.hostname, url.port)

    async def ask(model, system, user):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        body = json.dumps({"model": model, "messages": messages}).encode()
        start = b"POST /v1/chat/completions HTTP/1.1\\r\\nHost: x\\r\\nContent-Length: %d\\r\\n\\r\\n" % len(body)
        writer.write(start + body)
        head = (await reader.readuntil(b"\\r\\n\\r\\n")).lower()
        reply = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
        return reply["choices"][0]["message"]["content"]

    for model, prompt, row in jobs:
        answer = await ask(model, prompt + row["context"], row["query"])
        for rubric in "ab":
            scores.append(json.loads(await ask("judge", rubric, answer))["score"])

async def main():
    jobs, scores = itertools.product(["small", "large"], "abc", map(json.loads, open("rows.jsonl"))), []
    await asyncio.gather(*(work(urlsplit(sys.argv[1]), jobs, scores) for _ in range(64)))
    print(len(scores))

asyncio.run(main())
"""
EVALKIT = """
import sys, evalkit as ek
models = {name: ek.ChatJudge(name, sys.argv[1]) for name in ("small", "large", "judge")}
variants = {f"{name} {p}": ek.Variant(models[name], p + "{{context}}") for name in ("small", "large") for p in "abc"}
ranking = ek.experiment("rows.jsonl", variants, ["groundedness", "relevance"], backend=ek.Local(models["judge"]))
print(ranking)
print(sum(result.score is not None for run in ranking.runs.values() for result in run.results))
"""


def reply(request: Request) -> object:
    mark = zlib.crc32(json.dumps([request.body["model"], request.body["messages"]]).encode())
    if request.body["model"] == "judge":
        return completion(json.dumps({"reason": "As it seemed.", "score": 2 + mark % 4}))
    return completion(f"Yes, it can be returned within 30 days. Your case number is {mark}.")


def main() -> None:
    policy = "Unused tents can be returned within 30 days with the receipt, and the refund takes five working days. "
    rows = [{"query": f"Can I send back the tent of order {n}?", "context": policy * 3} for n in range(ROWS)]
    bare = 0.0
    for name, script in {"bare client": BARE, "evalkit": EVALKIT}.items():
        with FakeJudge(reply, latency=0.5, capacity=64, retry_after=1) as server:
            wall, cpu, words = measure(sys.executable, script, rows, server.url)
        bare = bare or wall
        print(
            f"{name}: {wall:.1f} s ({wall / bare:.2f} x bare), {cpu:.1f} CPU s, {words[0]} scores, "
            f"{len(server.paid)} paid calls, {len(server.requests) - len(server.paid)} refused"
        )


if __name__ == "__main__":
    main()
