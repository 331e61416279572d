"""The run folder: plain files, written so that a crash at any moment loses nothing that was recorded."""

import contextlib
import dataclasses
import json
import os
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from evalkit.dataset.fields import CUT
from evalkit.display.wording import Finding, advised, packed, say, sentences, unpacked
from evalkit.errors import InputError, ServiceError
from evalkit.files import AnyPath, user_path, write_text
from evalkit.store.records import Answer, Measure, Result, Usage

FORMAT_VERSION = 3
# Format 1 did not mark the safety checks, which were these of Foundry's. All that later formats add has a default.
FORMAT_1_SAFETY = re.compile(
    "violence|sexual|self_harm|hate_unfairness|protected_material|code_vulnerability|indirect_attack|"
    "ungrounded_attributes|groundedness_pro|prohibited_actions|sensitive_data_leakage"
)
FORMAT_2_OVERLAP = re.compile("(f1|rouge|bleu|gleu|meteor)_score")  # formats 1 and 2 did not mark these
MANIFEST, ROWS, SCORES = "run.json", "rows.jsonl", "scores.jsonl"
USAGE, GENERATED, STATE, LABELS = "usage.jsonl", "generated.jsonl", "backend.json", "labels.jsonl"
CONTENTS = (SCORES, USAGE, GENERATED, STATE, ROWS)
REPORTS = ("report.html", "report-without-text.html")
FOR_CI = ("results.json", "junit.xml", "summary.md")
OUTPUTS = (*REPORTS, *FOR_CI)
EXPERIMENT = "experiment.json"  # in the folder that holds a run folder for each variant
ANALYSIS = "03_analyze.ipynb"
WITH_FINDINGS = ("measures", "notes", "stopped")  # the fields of a manifest that hold our own sentences
LINE = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
RESULT_FIELDS = [field.name for field in dataclasses.fields(Result)]


@dataclasses.dataclass(frozen=True)
class Manifest:
    name: str
    fingerprint: str  # equal for the same data, criteria and judges
    created: str  # ISO 8601, UTC
    definition: dict[str, Any]
    measures: list[Measure]
    roles: dict[str, str]  # role to column of the stored rows
    data_name: str
    data_hash: str
    backend: str
    row_count: int
    notes: list[str] = dataclasses.field(default_factory=list)
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    sample: list[str] | None = None  # the ids tried so far; None for the whole data
    graded_as_written: bool = False  # format 1 graded reasoning, lists and wrappers as text
    variant: dict[str, Any] = dataclasses.field(default_factory=dict)  # what answered: model, prompt and prices
    stopped: str = ""  # why an experiment scored no more of its rows
    older_columns: list[str] | None = None  # see Dataset; None where the format did not record them
    has_unversioned: bool = False  # a function with no version answers or scores

    @property
    def made_by(self) -> str:
        """The model and the prompt's name, where they are known."""
        model, prompt = self.variant.get("model") or "", self.variant.get("prompt_name")
        return say('{model} with the prompt "{prompt}"', model=model, prompt=prompt) if prompt else model


class RunFolder:
    def __init__(self, path: AnyPath) -> None:
        self.path = user_path(path)
        self._appending = threading.Lock()

    def manifest(self) -> Manifest | None:
        if not (self.path / MANIFEST).is_file():
            return None
        try:
            stored = json.loads((self.path / MANIFEST).read_bytes())
            version = stored.pop("format_version")
            if version == 1 and stored["backend"] == "Foundry":
                for measure in stored["measures"]:
                    measure["safety"] = bool(FORMAT_1_SAFETY.fullmatch(measure["evaluator"]))
            if version in (1, 2):
                for measure in stored["measures"]:
                    is_built_in = measure["judge"] != "function"
                    measure["counts_words"] = is_built_in and bool(FORMAT_2_OVERLAP.fullmatch(measure["evaluator"]))
            stored.setdefault("graded_as_written", version == 1)
            if version in range(1, FORMAT_VERSION + 1):
                stored |= {name: unpacked(stored[name]) for name in WITH_FINDINGS if name in stored}
                return Manifest(**stored | {"measures": [Measure(**measure) for measure in stored["measures"]]})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self.path / MANIFEST} is damaged or is not evalkit's ({error!r}).") from error
        raise InputError(f"{self.path} has format {version}; this evalkit reads {FORMAT_VERSION}. Upgrade evalkit.")

    def existing_manifest(self) -> Manifest:
        if manifest := self.manifest():
            return manifest
        if (self.path / EXPERIMENT).exists():
            raise InputError(
                f"{self.path} holds several runs. Name one of its folders. In Python, ek.rank opens them all."
            )
        raise InputError(advised("not_a_run_folder", folder=self.path, file=MANIFEST))

    def holds_work(self) -> bool:
        """Whether anything was judged, answered, paid for or started in the cloud."""
        judged = any(
            r.outcome == "pass" or (r.outcome == "fail" and not r.own_verdict) for r in self.results().values()
        )
        return bool(judged or self.generated() or self.usage() or self.state().get("cloud_runs"))

    def stamp(self) -> list[tuple[int, int]]:
        """It changes whenever the run or its scores do."""
        found = [(self.path / name).stat() for name in (MANIFEST, SCORES) if (self.path / name).exists()]
        return [(file.st_size, file.st_mtime_ns) for file in found]

    def refuse_other_run(self, wanted: Manifest, overwrite: bool, source: Path | None = None) -> None:
        """`source` is the file that the data came from."""
        if source in [(self.path / name).resolve() for name in (MANIFEST, *CONTENTS, *OUTPUTS)]:
            raise InputError(f"The run would replace {source}, which is its data. Move it, or choose another folder.")
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, and a run needs a folder. Choose another.")
        held = self.manifest()
        if held is None:
            if (self.path / EXPERIMENT).exists():
                raise InputError(f"{self.path} holds the runs of several variants. Give a single run another folder.")
            if taken := [name for name in (*CONTENTS, *OUTPUTS) if (self.path / name).exists()]:
                raise InputError(f"{self.path} is not a run folder and has its own {taken[0]}. Choose another folder.")
        elif held.fingerprint != wanted.fingerprint and not overwrite:
            other = "other evaluators, thresholds or judges"
            if any(held.variant.get(key) != wanted.variant.get(key) for key in ("model", "prompt")):
                other = "another prompt or model"
            elif held.data_hash != wanted.data_hash:
                other = "other data"
            elif held.variant.get("identity") != wanted.variant.get("identity"):
                other = "a model with other settings, or a function that has changed"
            raise InputError(sentences(f"{self.path} holds a different run ({other}).", advised("replace_the_run")))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The system frees the lock if this process dies."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with self._disk_errors():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(
                    f"Another process is running in {self.path}. Wait for it to end, or choose another folder."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def begin(self, manifest: Manifest, rows: Iterable[tuple[str, dict[str, Any]]]) -> None:
        """Write what the run is of. `rows` are (id, row). Call it while locked."""
        if manifest != self.manifest():
            self.save_manifest(manifest)
        # Written afresh each time, which also mends a copy that was cut short.
        self.write(ROWS, map(_line, _row_entries(rows)))

    def save_manifest(self, manifest: Manifest) -> None:
        self.drop_outputs()
        stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(manifest)}
        stored |= {name: packed(stored[name]) for name in WITH_FINDINGS}
        self.write(MANIFEST, [json.dumps(stored, ensure_ascii=False, indent=2)])

    def drop(self, names: Iterable[str]) -> None:
        with self._disk_errors():
            for name in names:
                (self.path / name).unlink(missing_ok=True)

    def drop_outputs(self) -> None:
        """Remove whatever gives a verdict on the scores, before those change."""
        self.drop(FOR_CI)
        self.drop_reports()
        if (self.path.parent / EXPERIMENT).exists() and self.path.parent != self.path:
            RunFolder(self.path.parent).drop_outputs()

    def drop_reports(self, unless: str = "") -> None:
        """And the executed notebook, which could be made into one. Those that give the verdict `unless` stay."""
        reports = list(REPORTS)
        with contextlib.suppress(OSError, ValueError, KeyError):  # a notebook that papermill did not run is the user's
            if json.loads((self.path / ANALYSIS).read_bytes())["metadata"]["papermill"]:
                reports.append(ANALYSIS)
        self.drop(name for name in reports if not (unless and self.agrees(name, unless)))

    def agrees(self, name: str, fingerprint: str) -> bool:
        """Whether the file is there, and gives the verdict that has this fingerprint."""
        return (self.path / name).is_file() and fingerprint.encode() in (self.path / name).read_bytes()

    def forget(self, keys: Collection[tuple[str, str]]) -> None:
        """Remove these results, by (row id, evaluator), so that they count as missing."""
        if keys:
            self.drop_outputs()
            kept = (entry for entry in self.read(SCORES) if (entry["row_id"], entry["evaluator"]) not in keys)
            self.write(SCORES, map(_line, kept))

    def forget_answers(self, ids: Collection[str]) -> None:
        """Remove these rows' generated answers. Forget their results first, which must never outlast them."""
        self.write(GENERATED, (_line(entry) for entry in self.read(GENERATED) if entry["id"] not in ids))

    def rows(self, expected: int) -> dict[str, dict[str, Any]]:
        """Every row by id. Losing one would shrink the denominators, so damage here is an error."""
        rows: dict[str, dict[str, Any]] = {}
        with contextlib.suppress(KeyError):  # the row that a turn goes on from is lost
            for entry in self.read(ROWS):
                goes_on = entry.get("goes_on_from", {})
                earlier = {column: rows[row_id][column] + entry["row"][column] for column, row_id in goes_on.items()}
                rows[entry["id"]] = entry["row"] | earlier
        if len(rows) != expected:
            raise InputError(
                f"{self.path / ROWS} is damaged: it has {len(rows):,} of {expected:,} rows. "
                "Repeat the evaluation to restore it; the scores are kept."
            )
        return rows

    def results(self) -> dict[tuple[str, str], Result]:
        """The latest result by (row id, evaluator)."""
        return {(entry["row_id"], entry["evaluator"]): _result(entry) for entry in self.read(SCORES)}

    def record(self, results: Iterable[Result]) -> None:
        self.append(SCORES, map(_entry, results))

    def usage(self) -> list[Usage]:
        """What was spent. Of entries that share a key, only the last counts."""
        latest = {entry["key"] or line: Usage(**entry) for line, entry in enumerate(self.read(USAGE))}
        return list(latest.values())

    def spend(self, usage: Usage) -> None:
        self.append(USAGE, [vars(usage)])

    def generated(self) -> dict[str, Answer]:
        """The answers that were generated for this run, by row id."""
        return {entry["id"]: Answer(entry["columns"], entry.get("spent") or {}) for entry in self.read(GENERATED)}

    def record_generated(self, answers: Mapping[str, Answer]) -> None:
        self.append(GENERATED, ({"id": row_id, **answer._asdict()} for row_id, answer in answers.items()))

    def state(self) -> dict[str, Any]:
        """The backend's own durable state. Its "service" entry is shown as `Run.service`."""
        return json.loads((self.path / STATE).read_bytes()) if (self.path / STATE).exists() else {}

    def in_flight(self) -> set[tuple[str, str]]:
        """Each row id and evaluator that a cloud run has yet to give. For an answer, the evaluator is empty."""
        runs = [run for run in self.state().get("cloud_runs", []) if not run["settled"]]
        return {(row_id, name) for run in runs for row_id in run["rows"] for name in run["evaluators"]}

    def save_state(self, state: dict[str, Any]) -> None:
        self.write(STATE, [json.dumps(state, ensure_ascii=False, indent=2)])

    def read(self, name: str) -> Iterator[dict[str, Any]]:
        """The entries of a log. A line torn by a crash is passed over, so its work counts as not done."""
        with contextlib.suppress(FileNotFoundError), (self.path / name).open("rb") as lines:
            for line in lines:
                try:
                    yield json.loads(line.decode())
                except ValueError:
                    continue

    def append(self, name: str, entries: Iterable[dict[str, Any]]) -> None:
        content = "".join(map(_line, entries)).encode(errors="replace")
        with self._appending, self._disk_errors(), (self.path / name).open("a+b") as log:
            if log.tell():
                log.seek(-1, os.SEEK_END)
                if log.read(1) != b"\n":  # close a torn line, or it would swallow the next entry
                    content = b"\n" + content
            log.write(content)

    def write(self, name: str, parts: Iterable[str]) -> None:
        """Replace a file all at once."""
        with self._disk_errors():
            write_text(self.path / name, parts)

    @contextlib.contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ServiceError(
                f"Cannot write in {self.path}: {error.strerror or error}. "
                "What was saved is kept: make room or fix the permissions, then repeat the same call to resume."
            ) from error


def is_evalkits(path: Path) -> bool:
    """Whether it is a run's or an experiment's folder. In any other, files of our names are the user's."""
    return (path / MANIFEST).is_file() or (path / EXPERIMENT).is_file()


def is_the_report_of(path: AnyPath, folder: Path) -> bool:
    return user_path(path).resolve() in [(folder / name).resolve() for name in REPORTS]


def _row_entries(rows: Iterable[tuple[str, dict[str, Any]]]) -> Iterator[dict[str, Any]]:
    """Each turn of a conversation holds all the turns before it, so only what it adds to the last row is written."""
    last_id, last = "", dict[str, Any]()
    for row_id, row in rows:
        lists = {column: cell for column, cell in last.items() if cell and type(cell) is type(row.get(column)) is list}
        added = {column: row[column][len(cell) :] for column, cell in lists.items() if row[column][: len(cell)] == cell}
        goes_on = {"goes_on_from": dict.fromkeys(added, last_id)} if added else {}
        yield {"id": row_id, "row": row | added, **goes_on}
        last_id, last = row_id, row if row.get(CUT) == "each" else {}


def _entry(result: Result) -> dict[str, Any]:
    entry = {name: getattr(result, name) for name in RESULT_FIELDS}
    if isinstance(result.reason, Finding):
        entry |= packed(result.reason)
    return entry


def _result(entry: dict[str, Any]) -> Result:
    if "finding" in entry:
        finding = {"finding": entry.pop("finding"), "facts": entry.pop("facts")}
        entry["reason"] = unpacked(finding, english=entry["reason"])
    return Result(**entry)


def _line(entry: dict[str, Any]) -> str:
    return LINE.encode(entry) + "\n"
