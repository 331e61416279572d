"""`Foundry`: the backend, and the project chores that go with it."""

import contextlib
import copy
import functools
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.backends.foundry import importing, session
from evalkit.backends.foundry.batches import MAY_REASON, plan
from evalkit.backends.foundry.failures import RequestError, explained
from evalkit.backends.foundry.items import on_answer
from evalkit.backends.foundry.ledger import status_of
from evalkit.backends.foundry.project import Json, Project, absent_is_fine
from evalkit.backends.foundry.reuse import Reuse, deployed, model_of, serving
from evalkit.backends.foundry.review import review
from evalkit.backends.foundry.wire import LATEST, THRESHOLD_KEYS, brought_up_to_date, live_spec, prompt_evaluator
from evalkit.backends.local.backend import Local
from evalkit.dataset.shapes import MENTIONS_REASONING
from evalkit.dataset.slots import SLOT, references_in
from evalkit.dataset.strict import strict_json
from evalkit.display.wording import counted, did_you_mean
from evalkit.errors import InputError, ServiceError
from evalkit.evaluators.base import faulty
from evalkit.evaluators.catalogue import Spec
from evalkit.files import AnyPath
from evalkit.planning.binding import ANSWER
from evalkit.planning.criteria import DEPLOYMENT_KEYS, Criterion, threshold_problems
from evalkit.planning.plan import Assignment, Job, Review, Task
from evalkit.planning.prompts import prompt_text
from evalkit.results.run import Run, load_run
from evalkit.settings import setting
from evalkit.store.cache import Cache
from evalkit.store.experiment import run_folders
from evalkit.store.folder import RunFolder

COMPUTED_KEY = re.compile(r"\bitem(?:(?:\[|\.get\()\s*[^\W\d].{0,30}?[\])]|\.(?:items|keys|values)\(\))")


class Foundry:
    """Score in a Foundry project, named by `endpoint` or by `client`, an AIProjectClient.

    `deployment` is the judge, and wins over the one in a criterion. `target` generates the answers: a model
    deployment, "agent:NAME[:VERSION]", or the service's own target dict. `prompt` is as for `generate`.
    `timeout` is how many seconds one call waits; the cloud run outlives it. `cache=False` sends every row, even one
    that an earlier run has scored. `max_concurrency` is how many rows the target answers at once.

    Functions, and evaluators that Foundry lacks, are scored on this machine.
    """

    name = "Foundry"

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
        self._target = _target_of(target, prompt_text(prompt)) if target else None
        self._project = Project(endpoint, client, credential)

    @functools.cached_property
    def target(self) -> Json | None:
        """An agent is pinned to its newest version, or a changed agent would be handed the old one's results."""
        target = self._target
        if target and target["type"] == "azure_ai_agent" and not target.get("version"):
            with absent_is_fine(), explained("read the agent"):
                return target | {"version": self._project.sdk.agents.get(target["name"]).versions.latest.version}
        return target

    def answering(self, model: str | Mapping[str, Any], prompt: str) -> "Foundry":
        """The same project and judge, with that target."""
        other = copy.copy(self)
        other._target = _target_of(model, prompt)
        vars(other).pop("target", None)
        return other

    def assign(self, criterion: Criterion) -> Assignment:
        """Who scores the criterion, in the project or here. Raises InputError if nothing can."""
        if not criterion.spec.on_foundry:
            return Local(cache=self.cache).assign(criterion)
        assigned = self._assignment(criterion, strict=True)
        criterion = replace(criterion, spec=assigned.spec or criterion.spec)
        deployment = self._deployment_of(criterion)
        if problems := list(_problems(criterion, deployment)):
            raise faulty(criterion.name, problems)
        overruled = deployment and criterion.deployment not in (None, deployment)
        note = f"Judged by {deployment}, not by {criterion.deployment} as the definition has it." if overruled else ""
        return replace(assigned, judge=self._judge(deployment), note=note)

    def review(self, tasks: Sequence[Task]) -> Review:
        """Rows that the service would refuse, and the cost."""
        with self._reuse(tasks) as reuse:
            held = reuse.results()
        unsent = [task for task in tasks if (task.row_id, task.step.measure.name) not in held]
        found = review(plan(unsent, self.target, {}, {}), self._deployment_of)
        here = Local(cache=self.cache).review(
            [task for task in tasks if task.step.evaluator and not task.step.generated]
        )
        found.problems += here.problems
        found.notes += here.notes
        found.savings += here.savings
        if held:
            found.savings.append(f"{counted(len(held), 'score')} will come from the cache, if the judge is unchanged.")
        return found

    def score(self, job: Job) -> None:
        """Start the cloud runs that the job lacks, and collect their results."""
        session.open_ledger(self._project, job.folder)  # refuses another project before it is asked anything
        is_needed = any(not task.step.evaluator for task in [*job.tasks, *job.witnesses])
        deployments = deployed(self._project) if is_needed or (self.target and (job.tasks or job.witnesses)) else {}
        models = serving(self._project, deployments, job.steps, self._deployment_of) if is_needed else {}
        answerer = deployments.get((self.target or {}).get("model", ""), {})
        models |= {ANSWER: model_of(answerer)} if answerer else {}
        target = self.target and self.target | {MAY_REASON: _may_reason(self.target, answerer)}
        job.serving.update({name: {model} for name, model in models.items()})
        local = [task for task in job.tasks if task.step.evaluator]
        if not self.target:
            Local(cache=self.cache).score(replace(job, tasks=local, witnesses=()))
        with self._reuse(job.tasks) as reuse:
            work = session.Session(self._project, job, self.timeout, self.max_concurrency, reuse, models)
            work.score(target, self._deployment_of, self._live_builtins() if is_needed else {})
        if self.target:
            answers = job.folder.generated()
            answered = [on_answer(task, answers[task.row_id]) for task in local if task.row_id in answers]
            job.record([decided for decided in answered if not isinstance(decided, Task)])
            tasks = [task for task in answered if isinstance(task, Task)]
            Local(cache=self.cache).score(replace(job, tasks=tasks, witnesses=()))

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

    @contextlib.contextmanager
    def _reuse(self, tasks: Sequence[Task]) -> Iterator[Reuse]:
        # A target's answers are new each time, so no cached score is about them.
        with closing(Cache(self.cache)) as cache:
            in_the_cloud = [task for task in tasks if not task.step.evaluator]
            yield Reuse(cache, self._project, in_the_cloud if self.cache and not self.target else [])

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
        """Empty if the user may not list them."""
        with contextlib.suppress(RequestError):
            entries = self._project.evaluators("builtin")
            return {name.removeprefix("builtin."): live_spec(entry, {}) for name, entry in entries.items()}
        return {}

    def _judge(self, deployment: str | None) -> str:
        """One deployment name in two projects may be two models. The hash tells them apart and gives nothing away."""
        return f"Foundry ({deployment}, project {self._project.identity[:6]})" if deployment else "Foundry"


def _problems(criterion: Criterion, deployment: str | None) -> Iterator[str]:
    spec, mapped = criterion.spec, set(criterion.references)
    if spec.asks_a_model and not deployment:
        yield "needs a judge deployment. Pass deployment= (--judge), or set AZURE_AI_MODEL_DEPLOYMENT_NAME."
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


def _may_reason(target: Json, deployment: Mapping[str, Any]) -> bool:
    """OpenAI's models keep their reasoning out of the reply unless they are asked for it; any other may not."""
    return deployment.get("modelPublisher", "OpenAI") != "OpenAI" or bool(MENTIONS_REASONING.search(str(target)))


def _target_of(target: str | Mapping[str, Any], prompt: str) -> Json:
    if isinstance(target, str) and target.startswith("agent:"):
        name, _, version = target.removeprefix("agent:").partition(":")
        target = {"type": "azure_ai_agent", "name": name} | ({"version": version} if version else {})
    elif isinstance(target, str):
        target = {"type": "azure_ai_model", "model": target}
    if not isinstance(target, Mapping) or not target.get("type") or not (target.get("name") or target.get("model")):
        raise InputError(f'A target is a deployment, "agent:NAME[:VERSION]" or a target dict; found {target!r:.80}.')
    if "input_messages" not in target:
        return strict_json({**target, "prompt": prompt})
    if prompt:
        raise InputError("The target has its own input_messages, so it takes no prompt. Give one or the other.")
    return strict_json(target)
