"""The cloud runs of one run folder, saved at every step so that none is lost or bought twice."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from evalkit.backends.foundry.project import Json
from evalkit.chat.replies import tokens_in
from evalkit.store.folder import RunFolder
from evalkit.store.records import Usage

ENDED = ("completed", "failed", "canceled", "error")
SHOWN = ("eval_id", "run_id", "status", "report_url", "result_counts", "per_testing_criteria_results")
REPEATED_USAGE = ("azure_ai_evaluation", "azure_ai_agent_target")  # these repeat the models' own lines


@dataclass(eq=False)
class CloudRun:
    project: str
    eval_id: str
    tag: str
    evaluators: list[str]  # a run that answers has one with no name
    rows: list[str]
    generates: bool  # it answers; otherwise it scores
    keys: dict[str, list[str]] = field(default_factory=dict)  # by evaluator, each row's; see Result.key
    thresholds: dict[str, float | None] = field(default_factory=dict)  # by evaluator
    sent_at: float = 0  # and once the service is known to have it, when that became known
    run_id: str | None = None  # None until the service is known to have it
    status: str = "unconfirmed"
    settled: bool = False  # its results are in the folder, or it has none
    short: bool = False  # its listing lacked rows, which may yet appear
    models: dict[str, str] = field(default_factory=dict)  # by evaluator, and the target's, when it was started
    report_url: str | None = None
    result_counts: Json | None = None
    per_testing_criteria_results: list[Json] = field(default_factory=list)

    def key_by_pair(self) -> dict[tuple[str, str], str]:
        """The key of each row and evaluator. It is empty in a ledger of format 2, which has none."""
        return {
            (row_id, name): key
            for name in self.evaluators
            for row_id, key in zip(self.rows, self.keys.get(name) or [""] * len(self.rows), strict=True)
        }


class Ledger:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.runs = [CloudRun(**stored) for stored in folder.state().get("cloud_runs", [])]

    @property
    def unsettled(self) -> list[CloudRun]:
        return [run for run in self.runs if not run.settled]

    def update(self, run: CloudRun, reply: Json) -> None:
        """Take in the service's run object."""
        before = run.run_id, run.status, run.report_url
        if not run.run_id:
            run.sent_at = time.time()
        run.run_id, run.status = reply["id"], status_of(reply)
        run.report_url, run.result_counts = reply.get("report_url"), reply.get("result_counts")
        run.per_testing_criteria_results = reply.get("per_testing_criteria_results") or []
        if before != (run.run_id, run.status, run.report_url):
            self.save()

    def settle(self, run: CloudRun, reply: Json) -> None:
        lines = reply.get("per_model_usage") or []
        lines = [line for line in lines if line.get("model_name") not in REPEATED_USAGE] or lines
        for at, line in enumerate(lines):
            usage = Usage.of_call(str(line.get("model_name")), tokens_in(line))
            self.folder.spend(replace(usage, calls=line.get("invocation_count") or 0, key=f"{run.run_id}/{at}"))
        run.settled = True
        self.save()

    def forget(self, run: CloudRun) -> None:
        self.runs.remove(run)
        self.save()

    def save(self) -> None:
        self.folder.save_state({"service": self._service(), "cloud_runs": [vars(run) for run in self.runs]})

    def _service(self) -> Json:
        """The ids and link of the largest run that scores, and the service's counts over the completed ones."""
        started = [run for run in self.runs if run.run_id]
        if not started:
            return {}
        totals: dict[str | None, Counter[str]] = defaultdict(Counter)
        for run in [run for run in started if run.status == "completed" and any(run.evaluators)]:
            for counts in [run.result_counts or {}, *run.per_testing_criteria_results]:
                totals[counts.get("testing_criteria")].update({k: n for k, n in counts.items() if isinstance(n, int)})
        shown = {run: {key: getattr(run, key) for key in SHOWN} for run in started}
        alive = [run for run in started if run.status == "completed" or not run.settled] or started
        main = max(reversed(alive), key=lambda run: (any(run.evaluators), len(run.rows)))
        return shown[main] | {
            "status": next((run.status for run in started if run.status not in ENDED), main.status),
            "result_counts": dict(totals.pop(None, {})) or None,
            "per_testing_criteria_results": [{"testing_criteria": name, **n} for name, n in totals.items()],
            "runs": list(shown.values()),
        }


def status_of(reply: Json) -> str:
    return str(reply.get("status")).lower().replace("cancelled", "canceled")
