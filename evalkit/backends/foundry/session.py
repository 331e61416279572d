"""Start cloud runs, wait for them and collect their results. Any step may be cut short and repeated."""

import contextlib
import shlex
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from evalkit.backends.foundry.batches import Batch, plan
from evalkit.backends.foundry.failures import RequestError, explain
from evalkit.backends.foundry.items import ROW_ID, Harvest, holds_reasoning, unjudgeable
from evalkit.backends.foundry.ledger import ENDED, CloudRun, Ledger, status_of
from evalkit.backends.foundry.project import LONGEST_REQUEST, Json, Project, absent_is_fine
from evalkit.backends.foundry.reuse import Reuse
from evalkit.display.wording import counted
from evalkit.errors import InputError, ServiceError
from evalkit.evaluators.catalogue import Spec
from evalkit.planning.binding import ANSWER
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Job, Task
from evalkit.store.folder import RunFolder
from evalkit.store.records import LOST, Answer

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 15.0  # seconds between polls
SETTLING = 20.0  # seconds after which a run that no listing shows is taken not to exist
LONGEST_WAIT = 120  # seconds; a service that asks for more is not waited for
TRIES = 4


class Stopped(Exception):
    """The job's stop event was set."""


class Session:
    """One call's work on one folder."""

    def __init__(
        self, project: Project, job: Job, timeout: float, target_calls: int, reuse: Reuse, models: dict[str, str]
    ) -> None:
        self.project, self.job, self.timeout, self.target_calls = project, job, timeout, target_calls
        self.reuse, self.models = reuse, models
        self.ledger = open_ledger(project, job.folder)
        self.failures: list[str] = []
        self.linked: set[str] = set()

    def score(
        self, target: Json | None, deployment_of: Callable[[Criterion], str | None], live: Mapping[str, Spec]
    ) -> None:
        try:
            for run in self.ledger.unsettled:
                # Nobody saw its request end, so the service may still be working on it.
                if not run.run_id and not self._confirm(run, min(run.sent_at, time.time()) + LONGEST_REQUEST):
                    self.ledger.forget(run)
            earlier = self.ledger.unsettled
            sent = _pairs(earlier)
            for run in [run for run in self.ledger.runs if run.short]:  # look once more before paying again
                with absent_is_fine():
                    sent |= self._collect(run, tries=1)
                run.short = False
                self.ledger.save()
            cached = {pair: result for pair, result in self.reuse.results(self.models).items() if pair not in sent}
            self.job.record(list(cached.values()))
            sent |= cached.keys()
            tasks = [task for task in self.job.tasks if (task.row_id, task.step.measure.name) not in sent]
            being_answered = {row_id for run in earlier if run.generates for row_id in run.rows}
            ready = [task for task in tasks if task.row_id not in being_answered]
            answered = self.job.folder.generated()
            for batch in plan(self._undecided(ready, answered), target, answered, live):
                self._start(batch, deployment_of)
            if self.job.wait:
                self._wait()
            else:
                for run in earlier:
                    self._poll(run)
            answers = self.job.folder.generated()
            just_answered = answers.keys() - answered.keys()
            judged = _pairs(run for run in self.ledger.runs if run.generates and run.status == "completed")
            left = [
                task
                for task in self.job.tasks
                if task.row_id in just_answered
                and ((task.row_id, task.step.measure.name) not in judged or holds_reasoning(answers[task.row_id]))
            ]
            for batch in plan(self._undecided(left, answers), target, answers, live):
                self._start(batch, deployment_of)
            if self.job.wait and left:
                self._wait()
        except Stopped:
            pass
        finally:
            if self.ledger.unsettled and not self.job.comes_back:
                _say(self._goes_on())
        if self.failures:
            raise ServiceError("\n".join(self.failures))

    def _undecided(self, tasks: Sequence[Task], answers: Mapping[str, Answer]) -> list[Task]:
        """The tasks to send. Those that the target's answer settles without a judge are recorded."""
        in_the_cloud = [task for task in tasks if not (task.step.evaluator and task.row_id in answers)]
        decided = [unjudgeable(task.step, task.row_id, answers.get(task.row_id)) for task in in_the_cloud]
        self.job.record([result for result in decided if result])
        return [task for task, result in zip(in_the_cloud, decided, strict=True) if not result]

    def _start(self, batch: Batch, deployment_of: Callable[[Criterion], str | None]) -> None:
        self._pause(0)
        self.job.status(f"uploading {counted(len(batch.ids), 'row')}")
        names = [step.measure.name for step in batch.steps]
        title = (
            self.job.name
            if len(names) == len(self.job.steps)
            else f"{self.job.name} ({', '.join(names) or 'answers'})"[:200]
        )
        body = {"name": self.job.folder.path.resolve().name}
        body |= batch.run_body(self.project.upload(batch.lines()), self.target_calls)
        eval_id = self.project.ensure_eval(batch.eval_body(title, deployment_of))
        run = CloudRun(self.project.identity, eval_id, uuid.uuid4().hex, names, batch.ids, bool(batch.target))
        run.models = self.models
        for tried in range(1, TRIES + 1):
            self._pause(0)
            self.job.status("starting")
            run.sent_at = time.time()
            self.ledger.runs.append(run)
            self.ledger.save()
            try:
                return self._update(run, self.project.create_run(eval_id, run.tag, body))
            except RequestError as error:
                if error.in_doubt and self._confirm(run, time.time()):
                    return None
                self.ledger.forget(run)
                delay = error.wait or FIRST_PAUSE * 2**tried
                if tried == TRIES or delay > LONGEST_WAIT or not (error.in_doubt or error.status == 429):
                    raise
                self._pause(delay)

    def _confirm(self, run: CloudRun, made_by: float) -> bool:
        """Look for a run whose creation went unanswered, for as long after `made_by` as a listing could lag."""
        self.job.status("checking whether the run started")
        until = made_by + SETTLING
        for pause in _pauses():
            last_look = time.time() >= until
            if reply := self.project.find_run(run.eval_id, run.tag):
                self._update(run, reply)
            if reply or last_look:
                break
            self._pause(min(pause, until - time.time()))
        return run.run_id is not None

    def _wait(self) -> None:
        began, failed_polls = time.monotonic(), 0
        for pause in _pauses():
            try:
                for run in self.ledger.unsettled:
                    self._poll(run)
                failed_polls = 0
            except RequestError as error:
                failed_polls += 1
                if failed_polls == TRIES or not (error.in_doubt or error.status == 429):
                    raise
            if not (waiting := self.ledger.unsettled):
                return
            waited = time.monotonic() - began
            if waited >= self.timeout:
                late = f"Run {waiting[0].run_id} is still {waiting[0].status} after the timeout of {self.timeout:g} s."
                raise ServiceError("\n".join([*self.failures, f"{late} {self._goes_on()}"]))
            self.job.status(f"{waiting[0].status.replace('_', ' ')} in Foundry, {waited:.0f} s")
            self._pause(min(pause, self.timeout - waited))

    def _poll(self, run: CloudRun) -> None:
        assert run.run_id
        reply: Json = {"id": run.run_id, "status": "failed", "error": "It has been deleted from the project."}
        try:
            reply = self.project.run(run.eval_id, run.run_id)
        except RequestError as error:
            if error.status != 404:
                raise
            if time.time() < run.sent_at + SETTLING or self.project.find_run(run.eval_id, run.tag):
                return
        self._update(run, reply)
        if run.status == "completed":
            self._collect(run)
        elif run.status in ENDED:
            self.failures.append(f"{unfinished(reply)} Repeating the call starts a new run for its rows.")
        if run.status in ENDED:
            self.ledger.settle(run, reply)

    def _collect(self, run: CloudRun, tries: int = TRIES) -> set[tuple[str, str]]:
        """Record the run's results, and return the rows and evaluators that need no retry."""
        assert run.run_id
        steps, sent = [step for step in self.job.steps if step.measure.name in run.evaluators], set(run.rows)
        for tried in range(1, tries + 1):
            harvest, seen, strangers = Harvest(steps, run.generates, run.models.get(ANSWER)), 0, 0
            for seen, item in enumerate(self.project.items(run.eval_id, run.run_id), 1):
                if (row_id := str((item.get("datasource_item") or {}).get(ROW_ID))) in sent:
                    harvest.add(row_id, item)
                else:
                    strangers += 1
                if seen % 100 == 0:
                    self._pause(0)
                    self.job.status(f"fetched {seen:,} of {len(sent):,} rows")
            run.short = seen < ((run.result_counts or {}).get("total") or 1)
            if tried == tries or not run.short:
                break
            self._pause(FIRST_PAUSE * tried)  # the listing is behind the run's own count
        if strangers:
            _say(f"Left out {counted(strangers, 'result')} of run {run.run_id}: their rows were not sent, or changed.")
        self.job.folder.drop_outputs()
        self.job.folder.record_generated(harvest.answers)
        for task in self.job.tasks:  # those of evaluators that were not in the run have no answer to score either
            if task.row_id in harvest.failures:
                harvest.results[task.row_id, task.step.measure.name] = task.error(harvest.failures[task.row_id])
        held = self.job.folder.results()
        fresh = {
            key: replace(result, model=run.models.get(result.evaluator, "") if result.outcome not in LOST else "")
            for key, result in harvest.results.items()
            if key not in held or held[key].outcome in LOST
        }
        # The run may hold more than this call asks for, as when a sample follows a full run.
        asked = {(task.row_id, task.step.measure.name) for task in self.job.tasks}
        self.job.folder.record(result for key, result in fresh.items() if key not in asked)
        self.job.record(self.reuse.keep(result for key, result in fresh.items() if key in asked))
        return {key for key, result in harvest.results.items() if result.outcome not in LOST}

    def _update(self, run: CloudRun, reply: Json) -> None:
        self.ledger.update(run, reply)
        if run.report_url and run.report_url not in self.linked:
            self.linked.add(run.report_url)
            _say(f"In the Foundry portal: {run.report_url}")

    def _pause(self, seconds: float) -> None:
        if self.job.stop.wait(max(seconds, 0)):
            raise Stopped

    def _goes_on(self) -> str:
        command = f"evalkit cancel {shlex.quote(str(self.job.folder.path))}"
        return f"The cloud run goes on. Repeat the same call to collect its results, or end it with: {command}"


def cancel(project: Project, folder: RunFolder) -> list[str]:
    """Cancel the folder's runs. One that has completed is left for the next call to collect."""
    canceled: dict[str, Json] = {}
    for run in open_ledger(project, folder).unsettled:
        with absent_is_fine():
            reply = project.run(run.eval_id, run.run_id) if run.run_id else project.find_run(run.eval_id, run.tag)
            if reply and status_of(reply) not in ENDED:
                project.cancel(run.eval_id, reply["id"])
                reply = await_end(project, run.eval_id, reply["id"], SETTLING)
            if reply and status_of(reply) not in ("completed", "failed"):
                canceled[run.tag] = reply
    with contextlib.suppress(InputError), folder.locked():  # a process that is waiting there will note it itself
        ledger = Ledger(folder)
        for run in ledger.unsettled:
            if run.tag in canceled and status_of(canceled[run.tag]) in ENDED:
                ledger.update(run, canceled[run.tag])
                ledger.settle(run, canceled[run.tag])
    return [reply["id"] for reply in canceled.values()]


def await_end(project: Project, eval_id: str, run_id: str, seconds: float) -> Json:
    """The run once it has ended, or as it stands when the time is up."""
    until, pauses = time.monotonic() + seconds, _pauses()
    while status_of(reply := project.run(eval_id, run_id)) not in ENDED and (left := until - time.monotonic()) > 0:
        time.sleep(min(next(pauses), left))
    return reply


def unfinished(reply: Json) -> str:
    if status_of(reply) in ("failed", "error"):
        return explain(reply.get("error") or "Foundry gave no cause.", f"Run {reply['id']} failed.")
    return f"Run {reply['id']} {'was' if status_of(reply) in ENDED else 'is still'} {status_of(reply)}."


def open_ledger(project: Project, folder: RunFolder) -> Ledger:
    ledger = Ledger(folder)
    if any(run.project != project.identity for run in ledger.unsettled):
        raise InputError(
            f"{folder.path} is waiting for a run in another Foundry project. Use that endpoint, or another folder."
        )
    return ledger


def _pairs(runs: Iterable[CloudRun]) -> set[tuple[str, str]]:
    return {(row_id, name) for run in runs for row_id in run.rows for name in run.evaluators}


def _pauses() -> Iterator[float]:
    pause = FIRST_PAUSE
    while True:
        yield pause
        pause = min(pause * 1.5, LONGEST_PAUSE)


def _say(message: str) -> None:
    """On stderr, which reports drop: the portal link encodes the subscription."""
    print(f"\n{message}", file=sys.stderr)
