"""500 rows and two judges against a loopback mock: evalkit beside a bare client and azure-ai-evaluation.

    python -m benchmarks.chat_speed [PYTHON]    # an interpreter that has azure-ai-evaluation

Each contender is a whole process with default settings. The mock takes 0.5 s a call and admits 64 at once.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.local.fake_judge import FakeJudge, Request, completion, text_of

ROWS = 500
BARE = """
import asyncio, json, sys
from urllib.parse import urlsplit

async def work(url, prompts, scores):
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    for prompt in prompts:
        body = json.dumps({"model": "judge", "messages": [{"role": "user", "content": prompt}]}).encode()
        start = b"POST /v1/chat/completions HTTP/1.1\\r\\nHost: x\\r\\nContent-Length: %d\\r\\n\\r\\n" % len(body)
        writer.write(start + body)
        head = (await reader.readuntil(b"\\r\\n\\r\\n")).lower()
        reply = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
        scores.append(json.loads(reply["choices"][0]["message"]["content"])["score"])

async def main():
    prompts, scores = iter(open("rows.jsonl").readlines() * 2), []
    await asyncio.gather(*(work(urlsplit(sys.argv[1]), prompts, scores) for _ in range(64)))
    print(len(scores), sum(scores))

asyncio.run(main())
"""
EVALKIT = """
import sys, evalkit as ek
backend = ek.Local(judge=ek.ChatJudge("judge", sys.argv[1]))
run = ek.evaluate("rows.jsonl", ["groundedness", "relevance"], backend=backend)
scores = [result.score for result in run.results if result.score]
print(len(scores), int(sum(scores)))
"""
AZURE = """
import sys
from azure.ai.evaluation import GroundednessEvaluator, RelevanceEvaluator, evaluate
model = {"type": "openai", "model": "judge", "base_url": sys.argv[1], "api_key": "dummy"}
judges = {"groundedness": GroundednessEvaluator(model), "relevance": RelevanceEvaluator(model)}
rows = evaluate(data="rows.jsonl", evaluators=judges)["rows"]
scores = [score for row in rows for name in judges if (score := row.get(f"outputs.{name}.{name}", 0)) > 0]
print(len(scores), int(sum(scores)))
"""
PEAK = "\nprint(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"


def measure(python: str, script: str, rows: list[dict[str, str]], *arguments: str) -> tuple[float, float, list[str]]:
    """Wall and CPU seconds of a fresh process, and the words of its last two lines, which end with its peak kB."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        settings = {"EVALKIT_CACHE_DIR": folder, "OTEL_SDK_DISABLED": "true", "PF_DISABLE_TRACING": "true"}
        before, started = os.times(), time.perf_counter()
        command = [python, "-c", script + PEAK, *arguments]
        done = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True)
        wall, after = time.perf_counter() - started, os.times()
    if done.returncode:
        sys.exit(done.stderr)
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return wall, cpu, " ".join(done.stdout.splitlines()[-2:]).split()


def reply(request: Request) -> object:
    grade = re.findall(r"grade=(\d)", json.dumps(request.body["messages"]))[0]
    return completion(json.dumps({"reason": "As marked.", "score": int(grade), "status": "completed"}))


def main() -> None:
    policy = "Unused tents can be returned within 30 days with the receipt, and the refund takes five working days. "
    rows = [
        {
            "query": f"I bought a tent in order {n} and have not used it. Can I send it back?",
            "response": f"Yes, order {n} can be returned within 30 days if you have the receipt. grade={n % 5 + 1}",
            "context": policy * 3,
            "ground_truth": "Yes, within 30 days and with the receipt.",
        }
        for n in range(ROWS)
    ]
    contenders = {"bare client": (sys.executable, BARE), "evalkit": (sys.executable, EVALKIT)}
    contenders |= {"azure-ai-evaluation": (sys.argv[1], AZURE)} if sys.argv[1:] else {}
    bare = 0.0
    for name, (python, script) in contenders.items():
        with FakeJudge(reply, latency=0.5, capacity=64, retry_after=1) as server:
            wall, cpu, (scores, total, peak) = measure(python, script, rows, server.url)
        bare = bare or wall
        characters = sum(len(text_of(m)) for request in server.paid for m in request.body["messages"])
        print(
            f"{name}: {wall:.1f} s ({wall / bare:.2f} x bare), {cpu:.1f} CPU s, {int(peak) / 1024:.0f} MB, "
            f"{scores} scores (sum {total} of {ROWS * 6}), {len(server.paid)} paid calls, "
            f"{len(server.requests) - len(server.paid)} refused, {characters / int(scores):,.0f} characters a score"
        )


if __name__ == "__main__":
    main()
