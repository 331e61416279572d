"""The local backend."""

from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from evalkit.definition.criteria import Criterion
from evalkit.definition.plan import Job, Review, Scorer, Task
from evalkit.errors import InputError
from evalkit.evaluators import embedded, overlap
from evalkit.evaluators.conversation import plain_inputs


@dataclass
class Local:
    judge: Any = None
    executor: Executor | None = None
    cache: bool = True
    name = "local"
    target = None

    def assign(self, criterion: Criterion) -> Scorer:
        name = criterion.spec.name
        if name == "f1_score":
            return Scorer("code", "1")
        if name in embedded.EVALUATORS:
            return Scorer("embedded judge", embedded.version(name), embedded.agreement(name))
        raise InputError(f"Evaluator {criterion.name!r} cannot run locally. Use backend=ek.Foundry().")

    def review(self, tasks: Sequence[Task]) -> Review:
        return Review()

    def score(self, job: Job) -> None:
        def one(task: Task) -> None:
            name, inputs = task.step.criterion.spec.name, plain_inputs(task.inputs)
            if job.stop.is_set():
                return
            if name == "f1_score":
                job.record([task.judged(overlap.f1_score(inputs["response"], inputs["ground_truth"]))])
            else:
                job.record([task.judged(embedded.score(name, inputs))])

        for step in job.steps:
            if (name := step.criterion.spec.name) in embedded.EVALUATORS:
                embedded.prepare(name, [plain_inputs(task.inputs) for task in job.tasks if task.step is step])
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(one, job.tasks))
