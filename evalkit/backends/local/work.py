"""Tasks turned into the calls still to make, and their verdicts turned into results."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from evalkit.backends.local.cache import Cache
from evalkit.backends.local.methods import Inputs, Method
from evalkit.definition.plan import Job, Step, Task
from evalkit.evaluators.verdict import Verdict
from evalkit.hashing import digest
from evalkit.results.result import Result

Answer = Verdict | str  # text is the reason for an error


@dataclass(slots=True)
class Call:
    """One scoring, for all the tasks that have the same inputs."""

    method: Method
    inputs: Inputs
    tasks: list[Task]
    key: str = ""  # in the cache; empty for what is quicker to compute than to look up

    @property
    def evaluator(self) -> str:
        return self.tasks[0].step.criterion.spec.name

    def results(self, answer: Answer, reused: bool = False) -> list[Result]:
        if isinstance(answer, str):
            return [task.error(answer) for task in self.tasks]
        return [task.judged(answer, reused) for task in self.tasks]


def sort_tasks(tasks: Sequence[Task], methods: dict[Step, Method], cache: Cache) -> tuple[list[Call], list[Result]]:
    """For the tasks that are worth caching: the calls to make, and the results that need none."""
    calls: dict[str, Call] = {}
    known = []
    stamps = {step: digest(step.measure.signature, step.measure.judge, step.measure.version) for step in methods}
    for task in tasks:
        method = methods[task.step]
        if method.kind == "code":
            continue
        inputs = method.read(task.inputs)
        if method.kind != "function" and inputs.get("response") in ("", []):  # a conversation that ends unanswered
            known.append(task.step.no_answer(task.row_id))
            continue
        key = digest(stamps[task.step], inputs)
        calls.setdefault(key, Call(method, inputs, [], key)).tasks.append(task)
    for key, stored in cache.get(key for key, call in calls.items() if call.method.cached).items():
        known += calls.pop(key).results(Verdict(**stored), reused=True)
    return list(calls.values()), known


def code_calls(tasks: Sequence[Task], methods: dict[Step, Method]) -> Iterator[Call]:
    """Made as they are needed, since there may be hundreds of thousands."""
    for task in tasks:
        if (method := methods[task.step]).kind == "code":
            yield Call(method, method.read(task.inputs), [task])


def save(job: Job, cache: Cache, answers: Iterable[tuple[Call, Answer]]) -> None:
    results, worth_keeping = [], {}
    for call, answer in answers:
        results += call.results(answer)
        if call.key and call.method.cached and results[-1].outcome != "error":
            worth_keeping[call.key] = vars(answer)
    cache.put(worth_keeping)
    if results:
        job.record(results)
