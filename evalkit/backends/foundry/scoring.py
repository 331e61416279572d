"""The cloud runs that score: which tasks each is sent, and the results that it gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from evalkit.backends.foundry.batches import Upload, plan
from evalkit.backends.foundry.items import results_in
from evalkit.backends.foundry.ledger import CloudRun
from evalkit.backends.foundry.project import Json, Project
from evalkit.backends.foundry.session import Session
from evalkit.evaluators.catalogue import Spec
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import ScoreJob, Task
from evalkit.store.records import LOST


class Scoring(Session):
    generates = False
    job: ScoreJob

    def __init__(
        self,
        project: Project,
        job: ScoreJob,
        timeout: float,
        deployment_of: Callable[[Criterion], str | None],
        live: Mapping[str, Spec],
    ) -> None:
        super().__init__(project, job, timeout)
        self.deployment_of, self.live = deployment_of, live
        self.scored: set[tuple[str, str, str]] = set()  # row id, evaluator and key

    def uploads(self, under_way: Sequence[CloudRun]) -> Iterator[Upload]:
        sent = self.scored | {
            (row_id, name, key) for run in under_way for (row_id, name), key in run.key_by_pair().items()
        }

        def is_sent(task: Task) -> bool:
            return (*task.pair, task.key) in sent or (*task.pair, "") in sent

        for batch in plan([task for task in self.job.tasks if not is_sent(task)], self.live):
            names = [step.measure.name for step in batch.steps]
            has_every_evaluator = len(names) == len(self.job.steps)
            title = self.job.name if has_every_evaluator else f"{self.job.name} ({', '.join(names)})"[:200]
            yield batch.upload(title, self.deployment_of, self.job.models)

    def take(self, run: CloudRun, items: Sequence[tuple[str, Json]]) -> None:
        steps = {step.measure.name: step for step in self.job.steps if step.measure.name in run.evaluators}
        keys, results = run.key_by_pair(), []
        for (row_id, name), result in results_in(items, list(steps.values())).items():
            step, key = steps[name], keys[row_id, name]
            if result.outcome not in LOST:
                result = replace(result, model=run.models.get(name, ""))
            if today := step.at_todays_threshold(result, run.thresholds.get(name, step.measure.threshold)):
                results.append(replace(today, key=key))
        self.scored |= {
            (result.row_id, result.evaluator, result.key) for result in results if result.outcome not in LOST
        }
        self.job.record(results)
