"""The runs in a folder, and how one definition has fared over them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.dataset.ids import comparable
from evalkit.dataset.strict import digest
from evalkit.display.wording import did_you_mean, listed
from evalkit.errors import InputError
from evalkit.files import AnyPath, user_path
from evalkit.results.run import Run, load_run
from evalkit.store.folder import MANIFEST, ROWS, SCORES, Manifest, RunFolder

COLUMNS = ["path", "name", "created", "data", "evaluators", "judges", "answered_by", "note"]
PREFERENCE = "preference"  # the name of the data in a run that `prefer` makes, which scores no variant's answers


def runs(root: AnyPath = "runs") -> pd.DataFrame:
    """The run folders under `root`, the one last worked on first. A folder that cannot be read is listed with why."""
    lines: list[dict[str, object]] = []
    for path in sorted((found.parent for found in user_path(root).rglob(MANIFEST)), key=_last_written, reverse=True):
        try:
            manifest = RunFolder(path).existing_manifest()
        except InputError as error:
            lines.append({"path": str(path), "note": str(error)})
            continue
        lines.append(
            {
                "path": str(path),
                "name": manifest.name,
                "created": pd.Timestamp(manifest.created),
                "data": manifest.data_name,
                "evaluators": ", ".join(measure.name for measure in manifest.measures),
                "judges": ", ".join(dict.fromkeys(measure.judge for measure in manifest.measures)),
                "answered_by": manifest.made_by,
                "note": _note(manifest),
            }
        )
    return pd.DataFrame(lines, columns=COLUMNS)


def latest_run(root: AnyPath = "runs") -> str:
    """The folder of the run last worked on."""
    found = _of_answers(root)
    if found.empty:
        raise InputError(f"There is no run under {root}. Make one with 02_run.ipynb, or name its folder.")
    return str(found["path"].iloc[0])


def history(definition: Any = None, root: AnyPath | Iterable[Run | AnyPath] = "runs") -> pd.DataFrame:
    """One line per run and evaluator, oldest first, for the runs of one definition (by default the latest run's).

    `definition` is a Definition or its name. `root` is the folder to look in, or the runs themselves.
    """
    name = getattr(definition, "name", definition)
    if isinstance(root, Iterable) and not isinstance(root, str):
        chosen = [_lines(run) for run in map(load_run, root) if name in (None, run.manifest.name)]
        names = []
    else:
        found = _of_answers(root)
        names = list(dict.fromkeys(found["name"]))
        wanted = name or next(iter(names), "")
        chosen = [_lines(load_run(path)) for path in found["path"][found["name"] == wanted]]
    if not chosen:
        known = f"{did_you_mean(name or '', names)} Definitions found: {listed(names)}." if names else ""
        raise InputError(f"No run{f' of {name!r}' if name else ''} was found.{known}")
    return pd.concat(chosen).sort_values("created", kind="stable", ignore_index=True)


def _of_answers(root: AnyPath) -> pd.DataFrame:
    """The runs that can be read, and that scored answers."""
    found = runs(root).dropna(subset="name")
    return found[found["data"] != PREFERENCE]


def _lines(run: Run) -> pd.DataFrame:
    summary = run.summary().reset_index()
    summary.insert(0, "run", run.name)
    summary.insert(1, "created", pd.Timestamp(run.manifest.created))
    for key in ("judge", "version", "threshold"):
        summary[key] = [getattr(measure, key) for measure in run.measures.values()]
    asked = run.values("query")
    questions = sorted({(question, comparable(asked[row_id])) for row_id, question in run.questions.items()})
    return summary.assign(sample=run.manifest.sample is not None, questions=digest(questions)[:8])


def _note(manifest: Manifest) -> str:
    sample = "" if manifest.sample is None else f"a sample of {len(manifest.sample):,} rows"
    return f"stopped early, at {sample}" if manifest.stopped else sample


def _last_written(path: Path) -> float:
    """Every call on a folder writes its rows again, even one that finds nothing left to score."""
    return max((path / name).stat().st_mtime for name in (MANIFEST, ROWS, SCORES) if (path / name).exists())
