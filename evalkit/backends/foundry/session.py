"""Start cloud runs, wait for them and collect their results. Any step may be cut short and repeated."""

import contextlib
import shlex
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence

from evalkit.answers.sources import Job
from evalkit.backends.foundry.batches import Upload
from evalkit.backends.foundry.failures import RequestError, explain
from evalkit.backends.foundry.items import ROW_ID
from evalkit.backends.foundry.ledger import ENDED, CloudRun, Ledger, status_of
from evalkit.backends.foundry.project import LONGEST_REQUEST, Json, Project, absent_is_fine
from evalkit.display.wording import counted
from evalkit.errors import InputError, ServiceError
from evalkit.store.folder import RunFolder

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 15.0  # seconds between polls
SETTLING = 20.0  # seconds after which a run that no listing shows is taken not to exist
LONGEST_WAIT = 120  # seconds; a service that asks for more is not waited for
TRIES = 4


class Stopped(Exception):
    """The job's stop event was set."""


class Session:
    """One call's cloud runs of one kind, for one folder. A subclass says what to send, and takes the results."""

    generates: bool  # whether its runs answer or score

    def __init__(self, project: Project, job: Job, timeout: float) -> None:
        assert job.folder
        self.project, self.job, self.folder, self.timeout = project, job, job.folder, timeout
        self.ledger = open_ledger(project, job.folder)
        self.failures: list[str] = []
        self.linked: set[str] = set()

    def uploads(self, under_way: Sequence[CloudRun]) -> Iterator[Upload]:
        """The runs to start, for what is neither taken nor under way."""
        raise NotImplementedError

    def take(self, run: CloudRun, items: Sequence[tuple[str, Json]]) -> None:
        """Hand on a completed run's output items, each of which comes with its row's id."""
        raise NotImplementedError

    def run(self) -> None:
        try:
            self._catch_up()
            earlier = self._unsettled
            for upload in self.uploads(earlier):
                self._start(upload)
            if self.job.wait:
                self._wait()
            else:
                for run in earlier:
                    self._poll(run)
        except Stopped:
            pass
        finally:
            if self._unsettled and not self.job.comes_back:
                _say(self._goes_on())
        if self.failures:
            raise ServiceError("\n".join(self.failures))

    @property
    def _unsettled(self) -> list[CloudRun]:
        return [run for run in self.ledger.unsettled if run.generates == self.generates]

    def _catch_up(self) -> None:
        """Find out what became of earlier calls' runs, before paying for their rows again."""
        for run in self._unsettled:
            # Nobody saw its request end, so the service may still be working on it.
            if not run.run_id and not self._confirm(run, min(run.sent_at, time.time()) + LONGEST_REQUEST):
                self.ledger.forget(run)
        for run in self.ledger.runs:
            if run.short and run.generates == self.generates:
                with absent_is_fine():
                    self._collect(run, tries=1)
                run.short = False
                self.ledger.save()

    def _start(self, upload: Upload) -> None:
        self._pause(0)
        rows = upload.columns[ROW_ID]
        self.job.status(f"uploading {counted(len(rows), 'row')}")
        body = {"name": self.folder.path.resolve().name, **upload.run_body(self.project.upload(upload.lines()))}
        eval_id, tag = self.project.ensure_eval(upload.eval_body()), uuid.uuid4().hex
        run = CloudRun(self.project.identity, eval_id, tag, list(upload.keys), rows, self.generates, upload.keys)
        run.models, run.thresholds = upload.models, upload.thresholds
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
                for run in self._unsettled:
                    self._poll(run)
                failed_polls = 0
            except RequestError as error:
                failed_polls += 1
                if failed_polls == TRIES or not (error.in_doubt or error.status == 429):
                    raise
            if not (waiting := self._unsettled):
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

    def _collect(self, run: CloudRun, tries: int = TRIES) -> None:
        assert run.run_id
        for tried in range(1, tries + 1):
            items = []
            for item in self.project.items(run.eval_id, run.run_id):
                items.append((str((item.get("datasource_item") or {}).get(ROW_ID)), item))
                if len(items) % 100 == 0:
                    self._pause(0)
                    self.job.status(f"fetched {len(items):,} of {len(run.rows):,} rows")
            run.short = len(items) < ((run.result_counts or {}).get("total") or 1)
            if tried == tries or not run.short:
                break
            self._pause(FIRST_PAUSE * tried)  # the listing is behind the run's own count
        sent = set(run.rows)
        ours = [(row_id, item) for row_id, item in items if row_id in sent]
        if strangers := len(items) - len(ours):
            _say(f"Left out {counted(strangers, 'result')} of run {run.run_id}: their rows were not sent, or changed.")
        self.take(run, ours)

    def _update(self, run: CloudRun, reply: Json) -> None:
        self.ledger.update(run, reply)
        if run.report_url and run.report_url not in self.linked:
            self.linked.add(run.report_url)
            _say(f"In the Foundry portal: {run.report_url}")

    def _pause(self, seconds: float) -> None:
        if self.job.stop.wait(max(seconds, 0)):
            raise Stopped

    def _goes_on(self) -> str:
        quoted = subprocess.list2cmdline if sys.platform == "win32" else shlex.join  # cmd.exe keeps single quotes
        command = quoted(["evalkit", "cancel", str(self.folder.path)])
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


def _pauses() -> Iterator[float]:
    pause = FIRST_PAUSE
    while True:
        yield pause
        pause = min(pause * 1.5, LONGEST_PAUSE)


def _say(message: str) -> None:
    """On stderr, which reports drop: the portal link encodes the subscription."""
    print(f"\n{message}", file=sys.stderr)
