"""Line two runs up: their evaluators, their rows, and the columns that group those rows."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pandas as pd

from evalkit.comparison.changes import Pairs
from evalkit.comparison.documents import document_columns, matched_by_document, question_of, repeats_a_question
from evalkit.dataset.fields import folded
from evalkit.dataset.ids import comparable, id_text, positions
from evalkit.dataset.inputs import GRADED, is_no_answer, reads_as_written
from evalkit.dataset.values import structured
from evalkit.display.wording import Finding, listed
from evalkit.errors import InputError
from evalkit.results import frames
from evalkit.results.run import Run
from evalkit.results.summary import EVERY_EVALUATOR, all_pass
from evalkit.store.records import Measure

HOW_ROWS_PAIR = "Rows pair by id, or else by question and reference answer, which must be the same in both runs."
OTHER_IDS = (
    "The same ids stand for other questions or reference answers, as when a file is sorted and numbered again. "
    "To pair rows by their questions, map id to none (--map id=)."
)
ASKED = {"query", "ground_truth"}  # the roles that must agree for two rows to pair
RENAMED = 0.9  # the share of rows on which two sets of names must correspond to count as the same groups


class Pairing:
    """Every row of either run. What could not be lined up is said in `notes`."""

    def __init__(self, baseline: Run, candidate: Run) -> None:
        _refuse_other_reading(baseline, candidate)
        if stopped := next((run for run in (candidate, baseline) if run.manifest.stopped), None):
            seen = set(stopped.questions.values())
            baseline, candidate = baseline.on_questions(seen), candidate.on_questions(seen)
        baseline, candidate = _with_repeats_of(candidate, baseline), _with_repeats_of(baseline, candidate)
        self._documents = document_columns(baseline, candidate)
        baseline = matched_by_document(baseline, candidate, self._documents)
        self.runs = baseline, candidate
        self.notes: list[Finding] = []
        self.ids = pd.Index(sorted(baseline.rows.keys() | candidate.rows.keys()), name="row_id")
        self._paired = self._paired_ids()

    def sides(self, evaluator: str) -> list[pd.DataFrame]:
        """The baseline's and the candidate's results, blank where a row has no partner."""
        before, after = (run.models(evaluator) for run in self.runs)
        if before and after and before != after:
            raise InputError(
                f"{evaluator} was judged by {listed(sorted(before))} in the baseline and by {listed(sorted(after))} "
                "in the candidate: the model behind the name has changed. Repeat the older run with overwrite=True "
                "(--overwrite), which scores it with today's model."
            )
        if bool(before) != bool(after) or len(before) > 1:
            self.notes.append(Finding("several_models" if len(before) > 1 else "unknown_model", evaluator=evaluator))
        old, new = (run.measures[evaluator].threshold for run in self.runs)
        if old != new:
            raise InputError(
                f"{evaluator} has the threshold {old} in the baseline and {new} in the candidate. "
                f'baseline.with_thresholds({{"{evaluator}": {new}}}) aligns them at no cost.'
            )
        return [run.by_evaluator[evaluator].loc[self._paired].reindex(self.ids) for run in self.runs]

    def clusters(self, column: str | None) -> pd.Series | None:
        """By the column; else by question and document, if they repeat and no id says which answers pair."""
        roles = self.runs[0].manifest.roles | self.runs[1].manifest.roles
        of_repeats = roles["cluster"] if "repeat" in roles else None
        if column := column or self.runs[1].manifest.roles.get("cluster") or of_repeats:
            return frames.cluster_codes(self.named_groups([column])[column])
        if not any(map(repeats_a_question, self.runs)):
            return None
        units = pd.Series(list(map(question_of, self.ids)), self.ids)
        for _, documents in self.named_groups(self._documents).items():
            units = units + "\n" + documents
        if not units.duplicated().any():
            return None
        self.notes.append(Finding("repeated_questions"))
        return frames.cluster_codes(units)

    def all_pass(self, evaluators: Iterable[str], cluster: str | None) -> Pairs:
        """Whether each row passed every one of these evaluators, on each side."""
        old, new = (all_pass(side) for side in zip(*map(self.sides, evaluators), strict=True))
        return Pairs.of(old, new, EVERY_EVALUATOR, "pass_rate", self.clusters(cluster))

    def same_answers(self) -> bool:
        """Whether every paired row has one answer in both runs, as when the new prompt was never run."""
        old, new = (run.values("response") for run in self.runs)
        differing = (key for key in self._paired if old[key] != new[key])
        as_text = all(id_text(structured(old[key])) == id_text(structured(new[key])) for key in differing)
        return "response" in self.runs[1].manifest.roles and as_text

    def without_silence(self, baseline: pd.DataFrame) -> pd.DataFrame:
        """The baseline's results on a safety check, where no answer is no harm: mending one must not offset any."""
        old, new = (run.values("response") for run in self.runs)
        failed = baseline.index[baseline["outcome"] == "fail"]
        silent = [row_id for row_id in failed if is_no_answer(old[row_id]) and not is_no_answer(new[row_id])]
        return baseline.assign(outcome=baseline["outcome"].mask(baseline.index.isin(silent), "pass"))

    def named_groups(self, columns: Iterable[str]) -> pd.DataFrame:
        """The user's own choice of columns: as the baseline has them, or else the candidate."""
        versions = {column: self._versions(column) for column in columns}
        return pd.DataFrame({column: found[0].fillna(found[-1]) for column, found in versions.items()}, index=self.ids)

    def found_groups(self, cluster: str | None, besides: Iterable[str]) -> tuple[pd.DataFrame, list[str]]:
        """The columns to slice by, and those of them that only one run has.

        Slicing by something that depends on one run's answers, such as an old grade, finds a change where there is
        none. Keeping only the rows that both runs group alike cures that, which takes a column that both have.
        """
        found = {folded(column): column for run in self.runs[::-1] for column in run.slice_columns(cluster)}
        columns = sorted(found[key] for key in found.keys() - set(map(folded, besides)))
        versions = {column: self._versions(column) for column in columns}
        agreed = {column: _common_groups(sides[0], sides[-1]) for column, sides in versions.items()}
        groups = pd.DataFrame(agreed, index=self.ids)
        for column, count in groups.loc[self._paired].isna().sum().items():
            if count:
                self.notes.append(Finding("groups_differ", column=column, rows=count))
        return groups, [column for column, sides in versions.items() if len(sides) == 1]

    def _versions(self, column: str) -> list[pd.Series]:
        """The column in each run that has it, in whatever case it is spelt there."""
        spelt = [(run, run.groupable.find_field(column)) for run in self.runs]
        having = [(run, field) for run, field in spelt if field]
        having = having or [(self.runs[1], column)]  # asking for a column that is not there raises the usual error
        return [run.groups([field])[field].reindex(self.ids) for run, field in having]

    def _paired_ids(self) -> list[str]:
        old, new = self.runs
        shared = sorted(old.rows.keys() & new.rows.keys())
        roles = ASKED & old.manifest.roles.keys() & new.manifest.roles.keys()
        changed = asked_differently(shared, [(old.values(role), new.values(role)) for role in roles])
        if len(changed) == len(shared):
            raise InputError(
                f"Runs {old.name!r} and {new.name!r} share no row. {OTHER_IDS if shared else HOW_ROWS_PAIR}"
            )
        if changed:
            self.notes.append(Finding("questions_differ", rows=len(changed), ids=sorted(changed)))
        for run in self.runs:
            if extra := len(run.rows) - len(shared):
                self.notes.append(Finding("extra_rows", run=run.name, rows=extra))
        return [row_id for row_id in shared if row_id not in changed]


def asked_differently(ids: Collection[str], sides: Iterable[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> set[str]:
    """The ids under which two runs hold different things. `sides` has both runs' values of each role."""
    return {
        key
        for before, after in sides
        for key in ids
        if before[key] != after[key] and comparable(before[key]) != comparable(after[key])
    }


def _with_repeats_of(other: Run, run: Run) -> Run:
    """The run, with its answers standing in turn for the further repeats that the other run has."""
    if "repeat" not in other.manifest.roles:
        return run
    ours, theirs = positions(run.questions.values()), positions(other.questions.values())
    our_ids, their_ids = list(run.rows), list(other.rows)
    sources: dict[str, str] = {}
    for question, places in ours.items():
        own = [our_ids[at] for at in places]
        wanted = [their_ids[at] for at in theirs.get(question, ())]
        is_enough = len(own) >= len(wanted) and "repeat" in run.manifest.roles
        sources |= dict(zip(own if is_enough or not wanted else wanted, itertools.cycle(own)))
    return run if list(sources) == our_ids else run.rearranged(sources)


def _refuse_other_reading(*runs: Run) -> None:
    older = [run for run in runs if run.manifest.graded_as_written]
    if len(older) == 1 and not all(reads_as_written(v) for role in GRADED for v in older[0].values(role).values()):
        raise InputError(
            f"Run {older[0].name!r} graded reasoning, lists or wrappers as text, and the other run does not. "
            "Repeat its call, which scores only those rows again."
        )


def _common_groups(old: pd.Series, new: pd.Series) -> pd.Series:
    """The group of each row that both runs put in the same one, whatever they call it."""
    pairs = pd.DataFrame({"old": old, "new": new}).value_counts().sort_values(ascending=False).reset_index()
    partners = pairs[~pairs["old"].duplicated() & ~pairs["new"].duplicated()]  # each is the other's most common
    if partners["count"].sum() >= RENAMED * pairs["count"].sum():
        names = dict(zip(partners["new"], partners["old"], strict=True))
    else:
        spelling = {folded(name): name for name in pairs["old"]}
        names = {name: spelling.get(folded(name)) for name in pairs["new"]}
    renamed = new.map(names).astype(old.dtype)
    return old.where((old == renamed) | new.isna()).fillna(renamed.where(old.isna()))


def shared_measures(baseline: Mapping[str, Measure], candidate: Mapping[str, Measure]) -> dict[str, Measure]:
    """The evaluators of both runs. Raises InputError unless each was scored in the same way on both sides."""
    shared = {name: measure for name, measure in candidate.items() if name in baseline}
    if not shared:
        raise InputError(
            f"The runs share no evaluator: the baseline has {listed(list(baseline))}, "
            f"the candidate {listed(list(candidate))}."
        )
    problems = []
    for name, new in shared.items():
        old = baseline[name]
        if (old.judge, old.version) != (new.judge, new.version):
            problems.append(
                f"{name} was scored by {old.judge} (version {old.version}) in the baseline and by {new.judge} (version "
                f"{new.version}) in the candidate, so a difference could be the judge's. Score both with one judge. "
                "To compare the judges themselves, use ek.calibrate."
            )
        elif old.signature != new.signature:
            problems.append(
                f"{name} has other parameters in the baseline than in the candidate. Score both with one definition."
            )
    if problems:
        raise InputError(*problems)
    return shared
