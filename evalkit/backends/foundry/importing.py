"""A cloud run that was made elsewhere, as a run folder."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from evalkit.backends.foundry.items import ROW_ID, answer_column, failure_in, reply_in, results_in
from evalkit.backends.foundry.ledger import CloudRun, Ledger
from evalkit.backends.foundry.project import Json, Project
from evalkit.dataset import Dataset, load
from evalkit.dataset.slots import references_in
from evalkit.dataset.strict import digest
from evalkit.display.wording import Finding
from evalkit.errors import InputError, ServiceError
from evalkit.evaluators.catalogue import Spec
from evalkit.files import AnyPath
from evalkit.planning.binding import ANSWER, Binding, measure_of
from evalkit.planning.criteria import Criterion, parse_criterion
from evalkit.planning.plan import Assignment, Step
from evalkit.store.folder import Manifest, RunFolder
from evalkit.store.records import Answer, Result


def import_run(
    project: Project,
    eval_id: str,
    reply: Json,
    out: AnyPath | None,
    assignment_of: Callable[[Criterion], Assignment],
) -> Path:
    run_id, stored = reply["id"], project.eval(eval_id)
    items = list({item["id"]: item for item in project.items(eval_id, run_id)}.values())
    if not items:
        raise ServiceError(f"Run {run_id} has completed but lists no results. Try again shortly.")
    items.sort(key=lambda item: item.get("datasource_item_id") or 0)
    generates = (reply.get("data_source") or {}).get("type") == "azure_ai_target_completions"
    failures = [failure_in(item) if generates else "" for item in items]
    replies = [reply_in(item, "", False) if generates and not failure_in(item) else None for item in items]
    answers = [reply["answer"] if reply else {"response": ""} if generates else {} for reply in replies]
    data = load([_row(item, generates) | answer for item, answer in zip(items, answers, strict=True)])
    is_whole = reply.get("evaluation_level") == "conversation"
    bindings = [_bind(body, data, is_whole, assignment_of) for body in stored["testing_criteria"]]
    steps = [binding.step for binding in bindings]
    roles = data.roles | {role: found for step in steps for role, found in step.fields.items() if "." not in role}
    try:
        ids = data.row_ids(roles | ({"id": ROW_ID} if ROW_ID in data.columns else {}))
    except InputError:  # the service accepts blank and repeated ids
        ids = [str(item["id"]) for item in items]

    results = results_in(zip(ids, items, strict=True), steps)
    for index, row_id in enumerate(ids):
        for binding in bindings:
            step = binding.step
            is_mapped = step.criterion.references  # or else the service found its inputs by itself
            if failures[index]:
                results[row_id, step.measure.name] = step.result(row_id, "error", reason=failures[index])
            elif is_mapped and isinstance(decided := binding.task_or_result(data, index, row_id), Result):
                results[row_id, step.measure.name] = decided  # a score given without its input is no score
    rows = dict(zip(ids, data.rows, strict=True))
    total = (reply.get("result_counts") or {}).get("total") or 0
    rows |= {f"not-returned-{n}": {} for n in range(1, total - len(rows) + 1)}

    name = stored.get("name") or eval_id
    manifest = Manifest(
        name=name,
        fingerprint=digest(eval_id, run_id, list(rows)),
        created=datetime.fromtimestamp(reply.get("created_at") or 0, UTC).isoformat(timespec="milliseconds"),
        definition={"name": name} | {key: stored.get(key) for key in ("data_source_config", "testing_criteria")},
        measures=[step.measure for step in steps],
        roles=roles | ({"response": "response"} if generates else {}),
        data_name=reply.get("name") or run_id,
        data_hash=data.fingerprint,
        backend="Foundry",
        row_count=len(rows),
        notes=[Finding("imported")],
    )
    folder = RunFolder(out or Path("runs", re.sub(r"[^\w-]+", "-", run_id)))
    folder.refuse_other_run(manifest, overwrite=False)
    with folder.locked():
        folder.begin(manifest, rows.items())
        folder.record_generated({key: Answer({}, one["spent"]) for key, one in zip(ids, replies, strict=True) if one})
        folder.record(results.values())
        ledger = Ledger(folder)
        ledger.runs = [CloudRun(project.identity, eval_id, "", [s.measure.name for s in steps], ids, generates)]
        ledger.update(ledger.runs[0], reply)
        ledger.settle(ledger.runs[0], reply)
    return folder.path


def _row(item: Json, generates: bool) -> Json:
    row = item.get("datasource_item") or {}
    kept = {answer_column(key): value for key, value in row.items() if not (generates and key.startswith("sample."))}
    return kept or {ROW_ID: item["id"]}


def _bind(body: Json, data: Dataset, is_whole: bool, assignment_of: Callable[[Criterion], Assignment]) -> Binding:
    try:
        criterion = parse_criterion({k: v for k, v in body.items() if v is not None}, {})
    except InputError:  # the service ran it, so its verdicts stand
        spec = Spec(body.get("evaluator_name") or body["type"], "unknown")
        references = {found: found for found in references_in(body)}
        criterion = Criterion(body["name"], spec, body, body.get("initialization_parameters") or {}, references)
    assigned = assignment_of(criterion)
    spec = assigned.spec or criterion.spec
    criterion = replace(criterion, spec=spec, body=body, on_conversations=is_whole)
    columns = {name: answer_column(ref).removeprefix("item.") for name, ref in criterion.references.items()}
    # A part of the answer that the rows lack was read from a trace, which they do not repeat.
    in_a_trace = [name for name, found in criterion.references.items() if found.startswith("sample.")]
    fields = {name: data.find_field(column) or column for name, column in columns.items()}
    fields = {name: field for name, field in fields.items() if name not in in_a_trace or data.find_field(field)}
    needed = next((names for names in spec.needs if set(names) <= set(columns)), ())
    answers = [name for name in fields if name in ("response", ANSWER) and data.find_field(fields[name])]
    required = [name for name in needed if name in fields and name not in ("response", *in_a_trace)]
    step = Step(criterion, measure_of(criterion, assigned), fields)
    return Binding(step, required, answers, roles=fields)
