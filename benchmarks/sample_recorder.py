"""Run Microsoft's evaluation samples against a stand-in client, with no network, and note the runs that they start."""

import asyncio
import contextlib
import csv
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

Json = dict[str, Any]


class Anything(mock.MagicMock):
    """It serves as a reply whether or not the sample awaits it."""

    def __await__(self) -> Any:
        return asyncio.sleep(0, self).__await__()


class Recorder:
    def __init__(self) -> None:
        self.runs: list[Json] = []
        self.evaluators: list[Json] = []
        self._evals: dict[str, Json] = {}
        self._datasets: dict[str, list[Json]] = {}
        self.client = client = Anything()
        client.__enter__.return_value = client.__aenter__.return_value = client.get_openai_client.return_value = client
        client.beta = client
        client.evals.create, client.evals.runs.create = self._create_eval, self._create_run
        client.evals.retrieve = lambda eval_id, **_: reply(id=eval_id)
        client.evals.runs.retrieve.return_value = reply(status="completed", result_counts=reply(errored=0))
        client.datasets.upload_file, client.evaluators.create_version = self._upload, self._create_evaluator
        client.agents.create_version = lambda agent_name, **_: reply(name=agent_name, version="1")
        generated = {"categories": ["quality"], "definition": {"type": "rubric", "dimensions": [{"id": "tone"}]}}
        job = client.evaluators.begin_create_generation_job.return_value
        job.result = lambda: self._create_evaluator("generated-rubric", generated)

    def _create_eval(self, **body: Any) -> Any:
        self._evals[key := f"eval_{len(self._evals)}"] = plain(body)
        return reply(id=key)

    def _create_run(self, eval_id: str, **body: Any) -> Any:
        body = plain(body)
        source = body["data_source"].get("source") or {}
        inline = [entry.get("item", entry) for entry in source.get("content") or ()]
        if rows := inline or self._datasets.get(source.get("id", "")):
            self.runs.append({"eval": self._evals[eval_id], "run": body, "rows": rows, "evaluators": self.evaluators})
        return reply(status="completed", result_counts=reply(errored=0))

    def _upload(self, file_path: str, **_: Any) -> Any:
        lines = Path(file_path).read_text(encoding="utf-8").splitlines()
        rows = csv.DictReader(lines) if file_path.endswith(".csv") else map(json.loads, filter(str.strip, lines))
        self._datasets[key := f"dataset_{len(self._datasets)}"] = list(rows)
        return reply(id=key)

    def _create_evaluator(self, name: str, evaluator_version: Any, **_: Any) -> Any:
        self.evaluators.append(plain(evaluator_version) | {"name": name, "version": "1"})
        return reply(name=name, version="1", id=name)


def reply(**fields: Any) -> Any:
    made = Anything()
    made.configure_mock(**fields)
    return made


def plain(value: Any) -> Any:
    def converted(model: Any) -> Any:
        return (
            "stand-in" if isinstance(model, Anything) else model.as_dict() if hasattr(model, "as_dict") else str(model)
        )

    return json.loads(json.dumps(value, default=converted))


def recorded_runs(samples: Path) -> Iterator[Json]:
    """Each run that has rows, with its eval and any evaluators that its sample registered."""
    for path in sorted(samples.rglob("sample_*.py")):
        recorder, source = Recorder(), "".join(file.read_text("utf-8") for file in path.parent.glob("*.py"))
        required = dict.fromkeys(re.findall(r'environ\[\s*"(\w+)"', source), "judge")
        stand_ins = {f"azure.ai.projects{kind}.AIProjectClient": recorder.client for kind in ("", ".aio")}
        stand_ins |= {"openai.OpenAI": recorder.client}
        stand_ins |= {f"azure.identity{kind}.DefaultAzureCredential": Anything() for kind in ("", ".aio")}
        with contextlib.ExitStack() as patches:
            for name, stand_in in stand_ins.items():
                patches.enter_context(mock.patch(name, return_value=stand_in))
            for name in ("socket.socket.connect", "socket.getaddrinfo", "builtins.input"):
                patches.enter_context(mock.patch(name, side_effect=OSError("There is no network.")))
            patches.enter_context(mock.patch("time.sleep", side_effect=[None] * 50))  # which ends an endless poll
            patches.enter_context(mock.patch.dict(os.environ, required))
            patches.enter_context(mock.patch.object(sys, "path", [str(path.parent), str(samples.parent), *sys.path]))
            patches.enter_context(mock.patch.object(sys, "argv", [str(path)]))
            patches.enter_context(contextlib.redirect_stdout(io.StringIO()))
            with contextlib.suppress(Exception, SystemExit):  # most stumble on the stand-in's results, after starting
                code = compile(path.read_bytes(), path, "exec", optimize=1)  # without its assertions about replies
                exec(code, {"__name__": "__main__", "__file__": str(path)})
        yield from (run | {"sample": path.stem.removeprefix("sample_")} for run in recorder.runs)
