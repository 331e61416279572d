"""`Foundry`: the backend, and the project chores that go with it."""

import contextlib
import functools
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.answers.variant import Variant
from evalkit.backends.foundry import importing, session
from evalkit.backends.foundry.batches import plan
from evalkit.backends.foundry.failures import RequestError
from evalkit.backends.foundry.ledger import status_of
from evalkit.backends.foundry.project import Json, Project, absent_is_fine
from evalkit.backends.foundry.review import estimate, review
from evalkit.backends.foundry.scoring import Scoring
from evalkit.backends.foundry.target import Target, target_of
from evalkit.backends.foundry.wire import LATEST, THRESHOLD_KEYS, brought_up_to_date, live_spec, prompt_evaluator
from evalkit.backends.local.backend import Local
from evalkit.chat.model import ChatJudge
from evalkit.dataset.slots import SLOT, references_in
from evalkit.display.wording import Finding, advised, did_you_mean, sentences
from evalkit.errors import InputError, ServiceError
from evalkit.evaluators.base import faulty
from evalkit.evaluators.catalogue import Spec
from evalkit.files import AnyPath
from evalkit.planning.criteria import DEPLOYMENT_KEYS, Criterion, threshold_problems
from evalkit.planning.plan import Assignment, Review, ScoreJob, Step, Task
from evalkit.results.run import Run, load_run
from evalkit.settings import setting
from evalkit.store.experiment import run_folders
from evalkit.store.folder import RunFolder
from evalkit.store.records import Usage

COMPUTED_KEY = re.compile(r"\bitem(?:(?:\[|\.get\()\s*[^\W\d].{0,30}?[\])]|\.(?:items|keys|values)\(\))")


class Foundry:
    """Score in a Foundry project, named by `endpoint` or by `client`, an AIProjectClient.

    `deployment` is the judge, and wins over the one in a criterion. `target` generates the answers: a model
    deployment, "agent:NAME[:VERSION]", or the service's own target dict. That dict may carry `sampling_params`, and
    `input_messages` in place of a `prompt`, which is as for `generate`.
    `timeout` is how many seconds one call waits; the cloud run outlives it. `cache=False` sends every row, even one
    that an earlier run has scored. `max_concurrency` is how many rows the target answers at once.

    Functions, and evaluators that Foundry lacks, are scored on this machine.
    """

    name = "Foundry"
    judge: ChatJudge | None = None  # its judge is a deployment

    def __init__(
        self,
        endpoint: str | None = None,
        deployment: str | None = None,
        client: Any = None,
        *,
        credential: Any = None,
        target: str | Mapping[str, Any] | None = None,
        prompt: str | Path | None = None,
        timeout: float = 6 * 3600,
        cache: bool = True,
        max_concurrency: int = 16,
    ) -> None:
        if prompt and not target:
            raise InputError("A prompt needs a target: the model deployment that is to answer with it.")
        if not isinstance(timeout, int | float) or not timeout >= 0:
            raise InputError(f"timeout must be a number of seconds; found {timeout!r}.")
        if type(max_concurrency) is not int or max_concurrency < 1:
            raise InputError(f"max_concurrency must be 1 or more; found {max_concurrency!r}.")
        self.deployment, self.timeout, self.cache, self.max_concurrency = deployment, timeout, cache, max_concurrency
        self._default_deployment = setting("AZURE_AI_MODEL_DEPLOYMENT_NAME", "FOUNDRY_MODEL_NAME", "MODEL_NAME")
        self.variant = Variant(target_of(target), prompt) if target else None
        self._project = Project(endpoint, client, credential)

    def source(self, model: str | Mapping[str, Any]) -> Target:
        """The project's deployment or agent of that name."""
        return Target(self._project, target_of(model), self.timeout, self.max_concurrency)

    def assign(self, criterion: Criterion) -> Assignment:
        """Who scores the criterion, in the project or here. Raises InputError if nothing can."""
        if not criterion.spec.on_foundry:
            return Local().assign(criterion)
        assigned = self._assignment(criterion, strict=True)
        criterion = replace(criterion, spec=assigned.spec or criterion.spec)
        deployment = self._deployment_of(criterion)
        if problems := list(_problems(criterion, deployment)):
            raise faulty(criterion.name, problems)
        overruled = deployment and criterion.deployment not in (None, deployment)
        note = Finding("deployment_overruled", deployment=deployment, defined=criterion.deployment) if overruled else ""
        return replace(assigned, judge=self._judge(deployment), note=note, project=self._project.identity)

    def review(self, tasks: Sequence[Task], unpaid: Sequence[Task]) -> Review:
        """Rows that the service, or an evaluator on this machine, would refuse."""
        there, here = review(plan(_in_the_cloud(unpaid), {})), Local().review(tasks, _on_this_machine(unpaid))
        return Review(there.problems + here.problems, there.notes + here.notes)

    def estimate(self, tasks: Sequence[Task]) -> list[Usage]:
        """The judges' calls and tokens."""
        return estimate(_in_the_cloud(tasks), self._deployment_of)

    def listed_models(self, steps: Sequence[Step], folder: RunFolder) -> dict[str, str]:
        """The deployment's model and the version of Foundry's own evaluator, if the project gives both."""
        session.open_ledger(self._project, folder)  # refuses another project before it is asked anything
        steps = [step for step in steps if not step.evaluator]
        if not steps:
            return {}
        models, builtins, found = self._project.deployed_models(), self._builtin_entries(), {}
        for step in steps:
            criterion, parts = step.criterion, []
            if deployment := self._deployment_of(criterion):
                parts.append(models.get(deployment, ""))
            if criterion.spec.kind not in ("grader", "rubric") and step.measure.version == LATEST:
                entry = builtins.get(criterion.body["evaluator_name"])
                parts.append(f"version {entry.get('version')}" if entry else "")
            found[step.measure.name] = ", ".join(parts or ["Foundry"]) if all(parts) else ""
        return found

    def score(self, job: ScoreJob) -> None:
        """Score what this machine can, then start the cloud runs that the job lacks and collect their results."""
        Local().score(replace(job, tasks=_on_this_machine(job.tasks)))
        job = replace(job, tasks=_in_the_cloud(job.tasks))
        Scoring(self._project, job, self.timeout, self._deployment_of, self._live_builtins() if job.tasks else {}).run()

    def cancel(self, run: Run | AnyPath) -> list[str]:
        """Cancel the cloud runs that a run, its folder or an experiment's is waiting for, and return their ids."""
        folders = list(map(RunFolder, run_folders(run.path if isinstance(run, Run) else run)))
        for folder in folders:
            folder.existing_manifest()
        return [run_id for folder in folders for run_id in session.cancel(self._project, folder)]

    def import_run(self, eval_id: str, run_id: str, out: AnyPath | None = None) -> Run:
        """Fetch a run that was made elsewhere, such as in the portal, waiting for it if need be."""
        reply = session.await_end(self._project, eval_id, run_id, self.timeout)
        if status_of(reply) != "completed":
            raise ServiceError(session.unfinished(reply))
        assignment_of = functools.partial(self._assignment, strict=False)
        return load_run(importing.import_run(self._project, eval_id, reply, out, assignment_of))

    def evaluators(self) -> pd.DataFrame:
        """The project's live catalogue, built-in and custom."""
        live = self._project.evaluators("builtin", "custom")
        lines = {name: {"version": live[name].get("version"), **live_spec(live[name], {}).described()} for name in live}
        return pd.DataFrame.from_dict(lines, orient="index").rename_axis("evaluator").sort_index()

    def deployments(self) -> pd.DataFrame:
        """The project's model deployments."""
        keys = {"deployment": "name", "model": "modelName", "version": "modelVersion", "publisher": "modelPublisher"}
        lines = [[found.get(key) for key in keys.values()] for found in self._project.deployments()]
        return pd.DataFrame(lines, columns=list(keys)).set_index("deployment")

    def register_prompt_evaluator(
        self,
        name: str,
        prompt: str,
        *,
        scale: tuple[float, float] = (1, 5),
        threshold: float | None = None,
        higher_is_better: bool = True,
        description: str = "",
    ) -> str:
        """Add a judge prompt with slots such as `{{response}}` to the catalogue, and return its name.

        Registering the same again makes no new version, so runs that use it still resume.
        """
        inputs = list(dict.fromkeys(filter(str.isidentifier, SLOT.findall(prompt))))
        threshold = sum(scale) / 2 if threshold is None else threshold
        if not inputs or references_in(prompt):
            raise InputError("The prompt must name its inputs in bare slots, such as {{response}}, without `item.`.")
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise InputError(f"An evaluator's name takes letters, digits, - and _; found {name!r}.")
        if not scale[0] <= threshold <= scale[1] or scale[0] == scale[1]:
            raise InputError(
                f"Give the scale as (lowest, highest) and a threshold on it; found {scale} and {threshold}."
            )
        spec = Spec(
            name, "judge", description or name, scale=scale, higher_is_better=higher_is_better, threshold=threshold
        )
        body = prompt_evaluator(prompt, inputs, spec)

        def is_listed() -> bool:
            held = self._project.evaluators("custom").get(name, {"name": name})
            same_text = held.get("definition", {}).get("prompt_text") == body["definition"]["prompt_text"]
            return same_text and live_spec(held, {}) == live_spec(body, {})

        if not is_listed():
            self._project.add_evaluator(body)
            until = time.monotonic() + session.SETTLING
            while not is_listed() and time.monotonic() < until:  # a new version takes a moment to appear
                time.sleep(session.FIRST_PAUSE)
        return name

    def _deployment_of(self, criterion: Criterion) -> str | None:
        if criterion.spec.asks_a_model or criterion.spec.kind == "unknown":
            return self.deployment or criterion.deployment or self._default_deployment
        return None

    def _assignment(self, criterion: Criterion, strict: bool) -> Assignment:
        """With the judge that the criterion names. Only an evaluator or input that we do not know costs a request."""
        spec, version = criterion.spec, criterion.body.get("evaluator_version")
        if spec.kind == "unknown":
            with absent_is_fine():
                live = self._project.evaluators("builtin", "custom")
                if entry := live.get(spec.name) or live.get(f"builtin.{spec.name}"):
                    if version and str(version) not in (LATEST, str(entry.get("version"))):
                        entry = self._project.evaluator(entry["name"], str(version))
                    spec = live_spec(entry, criterion.parameters)
                    # Pinned, so that an edited evaluator makes a different run. An imported run's is not known.
                    version = version or (strict and entry.get("version"))
                elif strict:
                    raise InputError(
                        f"The Foundry project has no evaluator named {spec.name!r}.{did_you_mean(spec.name, live)} "
                        "ek.Foundry().evaluators() lists them."
                    )
        elif spec.needs and criterion.references.keys() - set(spec.inputs):
            live_one = self._live_builtins().get(spec.name, spec)
            spec = brought_up_to_date(spec, live_one, criterion.references)
        judged = spec.asks_a_model or spec.kind == "unknown"
        return Assignment(self._judge(criterion.deployment if judged else None), str(version or LATEST), spec=spec)

    def _live_builtins(self) -> dict[str, Spec]:
        return {name.removeprefix("builtin."): live_spec(entry, {}) for name, entry in self._builtin_entries().items()}

    def _builtin_entries(self) -> dict[str, Json]:
        """Empty if the user may not list them."""
        with contextlib.suppress(RequestError):
            return self._project.evaluators("builtin")
        return {}

    def _judge(self, deployment: str | None) -> str:
        """One deployment name in two projects may be two models. The hash tells them apart and gives nothing away."""
        return f"Foundry ({deployment}, project {self._project.identity[:6]})" if deployment else "Foundry"


def _problems(criterion: Criterion, deployment: str | None) -> Iterator[str]:
    spec, mapped = criterion.spec, set(criterion.references)
    if spec.asks_a_model and not deployment:
        yield sentences("needs a judge deployment.", advised("name_a_deployment"))
    if "messages" in mapped and mapped & {"query", "response"}:
        yield "maps messages together with query or response, which Foundry refuses. Keep one or the other."
    if spec.reads_source and not mapped:
        yield 'reads no column. Only those that its source names, as in item["response"], are uploaded.'
    elif spec.reads_source and (computed := COMPUTED_KEY.search(str(criterion.parameters.get("source")))):
        yield f'has `{computed[0]}`, so evalkit cannot tell which columns to upload. Name each, as in item["response"].'
    yield from threshold_problems(criterion)  # again, since only the project knows a custom evaluator's scale
    for key in set(spec.required_parameters) - {*criterion.parameters, *DEPLOYMENT_KEYS}:
        if key not in THRESHOLD_KEYS or criterion.threshold is None:
            yield f"needs the parameter {key!r}."


def _in_the_cloud(tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if not task.step.evaluator]


def _on_this_machine(tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if task.step.evaluator]
