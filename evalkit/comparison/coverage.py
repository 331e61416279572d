"""The questions that only one of two runs has, or that were reworded between them. They are not compared."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from evalkit.comparison.pairing import PairedRows
from evalkit.dataset.ids import comparable
from evalkit.display.wording import Finding
from evalkit.results.run import Run
from evalkit.results.units import question_of
from evalkit.stats.intervals import Units
from evalkit.stats.significance import ALPHA, p_passes_less

MOST_REWORDED = 0.1  # of the baseline's rows; the ones that got worse could otherwise be reworded away
ALIKE = 0.5  # the share of their words that two wordings of a question have in common
MOST_TRIED = 1_000_000  # pairs of questions, in search of rewordings


class Coverage:
    """With `subset`, the candidate is meant to lack questions. Rows that a sample has yet to score are `awaited`."""

    def __init__(self, baseline: Run, candidate: Run, rows: PairedRows, subset: bool) -> None:
        self.baseline, self.candidate, self.subset = baseline, candidate, subset
        self._places = rows.baseline  # a row stands in several pairs where the candidate has more trials
        self.shared = set(rows.shared) - rows.changed
        dropped, new = rows.baseline.keys() - rows.candidate.keys(), rows.candidate.keys() - rows.baseline.keys()
        self.awaited: set[str] = set()
        for run, lacking in ((candidate, dropped), (baseline, new)):
            if run.manifest.sample is not None and not subset:
                self.awaited |= lacking
        dropped, new = dropped - self.awaited, new - self.awaited
        rewordings = self._rewordings(dropped, new)
        self.dropped, self.new = sorted(dropped - set(rewordings.values())), sorted(new - rewordings.keys())
        self._earlier_id = rewordings | {row_id: row_id for row_id in rows.changed}
        self.reworded = sorted(self._earlier_id)

    def notes(self, evaluators: Collection[str]) -> Iterator[Finding]:
        if self.dropped and self.subset:
            covered = {self._places[row_id] for row_id in self.shared}
            yield Finding("covers_a_subset", rows=len(covered), of=len(set(self._places.values())))
        for kind, ids in {"new_rows": self.new, "reworded_rows": self.reworded}.items():
            passed, failed = self._counts(ids, evaluators)
            if ids:
                yield Finding(kind, rows=len(ids), ids=ids, passed=passed, rate=passed / max(passed + failed, 1))

    def doubts(self, evaluators: Collection[str]) -> Iterator[Finding]:
        if self.dropped and not self.subset:
            yield Finding("rows_dropped", rows=len(self.dropped), ids=self.dropped)
        if len(self.reworded) > MOST_REWORDED * len(self.baseline.rows):
            yield Finding("too_many_reworded", rows=len(self.reworded), of=len(self.baseline.rows), ids=self.reworded)
        for name in evaluators if self.reworded else ():
            old, new = self.baseline.outcomes([name]), self.candidate.outcomes([name])
            falls = [
                (old[self._earlier_id[key]] == "pass") - (new[key] in ("pass", "skipped")) for key in self.reworded
            ]
            is_less_safe = self.candidate.measures[name].safety and sum(falls) > 0
            if is_less_safe or Units.of(falls).p_above_zero() < ALPHA / 2:
                fallen = [key for key, fall in zip(self.reworded, falls, strict=True) if fall > 0]
                yield Finding("reworded_rows_fell", evaluator=name, rows=len(fallen), ids=fallen)
        # Many new questions that pass must not hide reworded ones that fail, so each kind is tested by itself too.
        for ids in filter(None, [self.reworded, self.new, self.reworded and self.new and self.reworded + self.new]):
            for name in evaluators:
                theirs, usual = self._counts(ids, [name]), self._counts(self.shared, [name])
                if theirs[1] and p_passes_less([theirs, usual]) < ALPHA / 2:
                    rates = {"rate": theirs[0] / sum(theirs), "usual": usual[0] / sum(usual)}
                    yield Finding("unshared_rows_fail", evaluator=name, rows=len(ids), ids=ids, **rates)

    def _counts(self, ids: Collection[str], evaluators: Collection[str]) -> tuple[int, int]:
        """How many of the candidate's rows pass, and how many fail or have no result."""
        outcomes = self.candidate.outcomes(evaluators) if ids else {}
        counts = Counter(outcomes[row_id] for row_id in ids)
        return counts["pass"], counts.total() - counts["pass"] - counts["skipped"]

    def _rewordings(self, dropped: set[str], new: set[str]) -> dict[str, str]:
        """With no id column, a reworded question looks new. It is known by its words, or by a reference of its own."""
        roles = self.candidate.manifest.roles
        if "id" in roles or "query" not in roles or not 0 < len(dropped) * len(new) <= MOST_TRIED:
            return {}
        (old_words, old_references), (new_words, new_references) = _wording(self.baseline), _wording(self.candidate)
        uses, likeness = Counter(old_references.values()), []
        for old in dropped:
            for row_id in [
                row_id for row_id in new if question_of(row_id) != question_of(old)
            ]:  # else another document
                common = len(old_words[old] & new_words[row_id]) / max(len(old_words[old] | new_words[row_id]), 1)
                is_its_reference = uses[old_references[old]] == 1 and old_references[old] == new_references[row_id]
                likeness.append((common + is_its_reference, row_id, old))
        found: dict[str, str] = {}
        for score, row_id, old in sorted(likeness, reverse=True):
            if score >= ALIKE and row_id not in found and old not in found.values():
                found[row_id] = old
        return found


def _wording(run: Run) -> tuple[dict[str, set[str]], dict[str, str]]:
    queries, references = run.values("query"), run.values("ground_truth")
    words = {key: set(re.findall(r"[a-z0-9]+|\w", comparable(query).casefold())) for key, query in queries.items()}
    return words, {key: comparable(reference) for key, reference in references.items()}
