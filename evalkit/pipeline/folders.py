"""Which folder a run goes in, and whether a folder already holds that run or another."""

import platform
import re
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from evalkit.dataset.strict import digest
from evalkit.display.wording import Finding, advised, sentences
from evalkit.errors import InputError
from evalkit.evaluators.base import Evaluator
from evalkit.pipeline.check import Check
from evalkit.pipeline.reuse import trusts_answers
from evalkit.store.experiment import members_of
from evalkit.store.folder import Manifest, RunFolder


def fingerprint(check: Check, held: Manifest | None = None) -> str:
    """A hash of the data, the criteria, the judges and what answers. Stored folders resume while its recipe stands.

    A new version of a metric that costs nothing makes no other run, so such metrics count as they were in `held`.
    """
    versions = {m.name: m.version for m in held.measures if m.judge == Evaluator.judge} if held else {}
    scoring = []
    for step in check.steps:
        m = step.measure
        version = versions.get(m.name, m.version)
        scoring.append(digest(m.name, m.signature, m.threshold, m.judge, version, step.fields, {}))
    return digest(check.data.fingerprint, check.ids, sorted(scoring), check.variant.get("identity"))


def is_same_run(check: Check, held: Manifest | None) -> bool:
    return held is not None and held.fingerprint == fingerprint(check, held)


def holds_another_run(check: Check, folder: RunFolder) -> bool:
    held = folder.manifest()
    return bool(members_of(folder.path)) or (held is not None and not is_same_run(check, held))


def refuse_other_run(check: Check, folder: RunFolder, overwrite: bool, resume: bool) -> None:
    held = folder.manifest()
    folder.refuse_other_run(manifest_of(check), overwrite or is_same_run(check, held), check.data.source)
    is_asked_again = check.questions and not trusts_answers(check.questions.source, resume)
    if is_asked_again and check.sample and held and held.sample is None and not overwrite:
        held_run = f"{folder.path} holds a whole run of {check.variant['model']}, which has no version,"
        raise InputError(sentences(held_run, "so a sample would replace its answers.", advised("replace_the_answers")))


def default_folder(check: Check, root: Path = Path("runs")) -> Path:
    """Named after what the user chose. A folder that holds the run already keeps its name."""
    mark = fingerprint(check)[:8]
    data, variant = check.data, check.variant
    sheets = [note.facts["sheet"] for note in data.notes if isinstance(note, Finding) and note.kind == "read_sheet"]
    answers = check.roles.get("response")
    chosen_column = answers if answers != data.roles.get("response") else None
    parts = [Path(data.name).stem, *sheets, data.turns, chosen_column, variant.get("model"), variant.get("prompt_name")]
    for step in check.steps:
        if step.measure.threshold not in (None, step.criterion.spec.threshold):
            parts.append(f"{step.measure.name}-{step.measure.threshold:g}")
    return next(root.glob(f"*-{mark}"), root / f"{slug('-'.join(filter(None, parts)))}-{mark}")


def slug(name: str) -> str:
    """A folder's name that any system takes."""
    plain = re.sub(r"[^\w.-]+", "-", name)[:60].strip("-.") or "run"
    return re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"\1_", plain)  # Windows keeps these for devices


def manifest_of(check: Check) -> Manifest:
    assert check.backend
    return Manifest(
        name=check.definition["name"],
        fingerprint=fingerprint(check),
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        definition=dict(check.definition),
        measures=[step.measure for step in check.steps],
        roles={role: field for role, field in check.roles.items() if check.data.find_field(field)},
        data_name=check.data.name,
        data_hash=check.data.fingerprint,
        backend=check.backend.name,
        row_count=len(check.ids),
        notes=check.notes,
        versions={"evalkit": metadata.version("evalkit"), "python": platform.python_version()},
        sample=check.sample,
        variant=check.variant,
        older_columns=list(check.data.older_columns),
        has_unversioned=bool(check.unversioned),
    )
